#include "harness/backends/stand_ins/reductions.h"

#include <gmock/gmock.h>

#include <cstring>
#include <vector>

namespace rankcheck::stand_ins {
namespace {

using enum ElementType;
using enum Reduction::Kind;

/// Of one element from each rank, which is given by its bits.
std::uint32_t reduced(ElementType type, Reduction::Kind kind,
                      const std::vector<std::uint32_t>& codes) {
  std::vector<std::string> parts;
  for (const std::uint32_t& code : codes) {
    parts.emplace_back(reinterpret_cast<const char*>(&code), width_of(type));
    prepare(parts.back(), type, {.kind = kind}, static_cast<int>(codes.size()));
  }
  std::uint32_t result = 0;
  reduce(parts, type, kind, reinterpret_cast<char*>(&result));
  return result;
}

TEST(Reductions, KeepEverySmallFloatThatHasZeroAddedToIt) {
  for (const auto& [type, last] : {std::pair(float16, 0x7c00U), std::pair(bfloat16, 0x7f80U),
                                   std::pair(float8_e4m3, 0x7eU), std::pair(float8_e5m2, 0x7bU)}) {
    for (std::uint32_t code = 0; code <= last; ++code)
      ASSERT_EQ(reduced(type, sum, {code, 0}), code);
  }
}

TEST(Reductions, RoundEachSumToEven) {
  EXPECT_EQ(reduced(bfloat16, sum, {0x4380, 0x3f80, 0x3f80}), 0x4380);  // 256 + 1 + 1
  EXPECT_EQ(reduced(bfloat16, sum, {0x3f80, 0x3f80, 0x4380}), 0x4381);  // 1 + 1 + 256
}

TEST(Reductions, AnAverageDoesNotOverflowWhereTheSumDoes) {
  EXPECT_EQ(reduced(float16, sum, {0x7bff, 0x7bff}), 0x7c00);
  EXPECT_EQ(reduced(float16, average, {0x7bff, 0x7bff}), 0x7bff);
  EXPECT_EQ(reduced(int32, average, {1, 1, 2}), 1);
}

}  // namespace
}  // namespace rankcheck::stand_ins
