// Floats of 8 and 16 bits, for code that has no LibTorch.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace rankcheck {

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

using Float16 = SmallFloat<std::uint16_t, 10, 0x7c00>;
using BFloat16 = SmallFloat<std::uint16_t, 7, 0x7f80>;

}  // namespace rankcheck
