#include "harness/backends/stand_ins/reductions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "harness/support/small_floats.h"

namespace rankcheck::stand_ins {
namespace {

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
      return function(Float16{});
    case ElementType::float32:
      return function(float{});
    case ElementType::float64:
      return function(double{});
    case ElementType::bfloat16:
      return function(BFloat16{});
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
