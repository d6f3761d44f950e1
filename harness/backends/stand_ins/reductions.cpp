#include "harness/backends/stand_ins/reductions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

namespace rankcheck::stand_ins {
namespace {

/// A float of 8 or 16 bits. `kLargest` is the code of what a larger number becomes: infinity in 16
/// bits, and in 8 the largest finite number.
template <class Bits, int kFractionBits, unsigned kLargest>
class SmallFloat {
 public:
  SmallFloat() = default;

  explicit SmallFloat(float value) {
    constexpr int kDropped = 23 - kFractionBits;
    const float size = std::abs(value);
    const auto wide = std::bit_cast<std::uint32_t>(size);
    const std::uint32_t rounded = wide + (1U << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1U);
    const std::uint32_t code = size < std::ldexp(1.0F, 1 - kBias)
                                   ? std::lrint(std::ldexp(size, kBias - 1 + kFractionBits))
                                   : (rounded >> kDropped) - ((127 - kBias) << kFractionBits);
    bits_ = static_cast<Bits>(std::isnan(value) ? kSign - 1 : std::min(code, kLargest));
    if (std::signbit(value)) bits_ |= kSign;
  }

  explicit operator float() const {
    const unsigned code = bits_ & (kSign - 1);
    auto size =
        std::bit_cast<float>((code + ((127 - kBias) << kFractionBits)) << (23 - kFractionBits));
    if (code < 1U << kFractionBits) {
      size = std::ldexp(static_cast<float>(code), 1 - kBias - kFractionBits);
    } else if (code >= kFirstSpecial) {
      size = code == kFirstSpecial && kHasInfinity ? INFINITY : NAN;
    }
    return (bits_ & kSign) != 0 ? -size : size;
  }

 private:
  static constexpr unsigned kSign = 1U << ((8 * sizeof(Bits)) - 1);
  static constexpr int kBias = static_cast<int>(kSign >> (kFractionBits + 1)) - 1;
  static constexpr unsigned kFirstSpecial = sizeof(Bits) == 1 ? kLargest + 1 : kLargest;
  static constexpr bool kHasInfinity = kFirstSpecial != kSign - 1;

  Bits bits_ = 0;
};

/// Calls `function` with a value of the type.
auto with_type(ElementType type, const auto& function) {
  switch (type) {
    case ElementType::int8:
      return function(std::int8_t{});
    case ElementType::uint8:
      return function(std::uint8_t{});
    case ElementType::int32:
      return function(std::int32_t{});
    case ElementType::uint32:
      return function(std::uint32_t{});
    case ElementType::int64:
      return function(std::int64_t{});
    case ElementType::uint64:
      return function(std::uint64_t{});
    case ElementType::float16:
      return function(SmallFloat<std::uint16_t, 10, 0x7c00>{});
    case ElementType::float32:
      return function(float{});
    case ElementType::float64:
      return function(double{});
    case ElementType::bfloat16:
      return function(SmallFloat<std::uint16_t, 7, 0x7f80>{});
    case ElementType::float8_e4m3:
      return function(SmallFloat<std::uint8_t, 3, 0x7e>{});
    default:
      return function(SmallFloat<std::uint8_t, 2, 0x7b>{});
  }
}

/// The type in which NCCL computes.
template <class Element>
using Wide = std::conditional_t<std::is_class_v<Element>, float, Element>;

template <class Element>
Wide<Element> load(const char* bytes) {
  Element element;
  std::memcpy(&element, bytes, sizeof element);
  return static_cast<Wide<Element>>(element);
}

/// Replaces each element by `function(element, offset)`.
template <class Element>
void transform(std::span<char> bytes, const auto& function) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Element)) {
    const auto result = static_cast<Element>(function(load<Element>(&bytes[at]), at));
    std::memcpy(&bytes[at], &result, sizeof result);
  }
}

template <class Element>
void combine(std::span<char> total, const std::string& next, Reduction::Kind kind) {
  const auto apply = [&](const auto& operation) {
    transform<Element>(
        total, [&](auto own, std::size_t at) { return operation(own, load<Element>(&next[at])); });
  };
  switch (kind) {
    case Reduction::Kind::product:
      return apply(std::multiplies());
    case Reduction::Kind::maximum:
      return apply([](auto a, auto b) { return std::isnan(a) || b > a ? b : a; });
    case Reduction::Kind::minimum:
      return apply([](auto a, auto b) { return std::isnan(a) || b < a ? b : a; });
    default:
      return apply(std::plus());
  }
}

}  // namespace

std::size_t width_of(ElementType type) {
  return with_type(type, [](auto element) { return sizeof element; });
}

std::string_view name_of(ElementType type) {
  constexpr std::array kNames = {"int8",    "uint8",    "int32",         "uint32",
                                 "int64",   "uint64",   "float16",       "float32",
                                 "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"};
  return kNames.at(static_cast<std::size_t>(type));
}

void prepare(std::string& elements, ElementType type, const Reduction& reduction, int ranks) {
  with_type(type, [&]<class Element>(Element /*type*/) {
    const char* const given =
        reduction.factor.empty() ? reduction.device_factor : reduction.factor.data();
    const bool averages =
        reduction.kind == Reduction::Kind::average && !std::is_integral_v<Element>;
    if (given == nullptr && !averages) return;
    const auto share = static_cast<Element>(Wide<Element>{1} / static_cast<Wide<Element>>(ranks));
    const Wide<Element> factor =
        averages ? static_cast<Wide<Element>>(share) : load<Element>(given);
    transform<Element>(elements, [&](auto own, std::size_t /*at*/) { return own * factor; });
  });
}

void reduce(std::span<const std::string> contributions, ElementType type, Reduction::Kind kind,
            char* output) {
  const std::span total(output, contributions.front().size());
  std::ranges::copy(contributions.front(), output);
  with_type(type, [&]<class Element>(Element /*type*/) {
    for (const std::string& next : contributions.subspan(1)) combine<Element>(total, next, kind);
    if (kind != Reduction::Kind::average || !std::is_integral_v<Element>) return;
    const auto ranks = static_cast<Wide<Element>>(contributions.size());
    transform<Element>(total, [&](auto own, std::size_t /*at*/) { return own / ranks; });
  });
}

}  // namespace rankcheck::stand_ins
