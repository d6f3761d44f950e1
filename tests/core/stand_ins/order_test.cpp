#include "harness/backends/stand_ins/order.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "harness/backends/stand_ins/regions.h"

namespace rankcheck::stand_ins {
namespace {

const std::array<char, 4096> kMemory = {};

Region bytes(std::size_t from, std::size_t count, std::vector<Region::Stride> strides = {}) {
  return {&kMemory.at(from), count, std::move(strides)};
}

std::set<const char*> each_byte(const Region& region) {
  std::set<const char*> all;
  for (std::size_t i = 0; i < region.run_bytes; ++i) all.insert(region.start + i);
  for (const auto& [count, stride] : region.strides) {
    for (const char* byte : std::set(all)) {
      for (std::size_t i = 1; i < count; ++i) all.insert(byte + (i * stride));
    }
  }
  return all;
}

TEST(Regions, OverlapExactlyIfTheyShareAByte) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  const auto any = [&] {
    Region region = bytes(random() % 64, 1 + (random() % 3));
    for (std::size_t stride = 4; region.strides.size() < 2 && random() % 4 != 0;) {
      region.strides.insert(region.strides.begin(), {2 + (random() % 4), stride += random() % 24});
    }
    return region;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Region first = any();
    const Region second = any();
    const std::set<const char*> own = each_byte(first);
    const bool shares = std::ranges::any_of(each_byte(second),
                                            [&](const char* byte) { return own.contains(byte); });
    ASSERT_EQ(overlap(first, second), shares) << trial;
  }
}

class TwoStreams : public testing::Test {
 protected:
  std::size_t races(int stream, const Region& region, bool writes) {
    const Work work{.name = "kernel", .accesses = {{.region = region, .writes = writes}}};
    latest = order.add(stream, std::make_shared<const Work>(work));
    return latest.size();
  }
  std::size_t read(int stream, const Region& region) { return races(stream, region, false); }
  std::size_t write(int stream, const Region& region) { return races(stream, region, true); }

  Order order;
  int first = order.add_stream();
  int second = order.add_stream();
  std::vector<Race> latest;
};

TEST_F(TwoStreams, RaceOnlyIfOneWrites) {
  EXPECT_EQ(read(first, bytes(0, 8)) + read(second, bytes(0, 8)), 0);
  EXPECT_EQ(write(second, bytes(8, 8)), 0);
  EXPECT_EQ(write(second, bytes(7, 1)), 1);
}

TEST_F(TwoStreams, AWaitCoversOnlyWhatCameBeforeIt) {
  write(first, bytes(0, 8));
  order.wait(second, order.clock_of(first));
  write(first, bytes(8, 8));
  EXPECT_EQ(read(second, bytes(0, 8)), 0);
  EXPECT_EQ(read(second, bytes(0, 16)), 1);
}

TEST_F(TwoStreams, AllWorkFollowsWhatTheHostHasWaitedFor) {
  write(first, bytes(0, 8));
  order.wait(Use::kHost, order.clock_of(first));
  EXPECT_EQ(write(second, bytes(0, 8)), 0);
  EXPECT_EQ(read(Use::kHost, bytes(0, 8)), 1);
}

TEST_F(TwoStreams, OneMissingWaitIsOneRace) {
  write(first, bytes(0, 8));
  write(first, bytes(8, 8));
  EXPECT_EQ(read(second, bytes(0, 8)) + read(second, bytes(8, 8)), 1);
}

TEST_F(TwoStreams, AWriteToOneViewDoesNotEraseAnother) {
  write(first, bytes(0, 4, {{8, 8}}));
  EXPECT_EQ(write(second, bytes(4, 4, {{8, 8}})), 0);
  order.note_new_owner(kMemory.data(), 64);
  ASSERT_EQ(read(second, bytes(16, 1)), 1);
  EXPECT_TRUE(latest[0].earlier.is_freed);
}

}  // namespace
}  // namespace rankcheck::stand_ins
