#include "harness/launch/memory.h"

#include <gtest/gtest.h>

namespace rankcheck {
namespace {

TEST(SpareMemory, IsTheLeastThatTheMachineAndEachGroupAboveTheProcessHave) {
  const TemporaryFolder root;
  const auto write = [&](const fs::path& file, std::string_view text) {
    fs::create_directories((root.path() / file).parent_path());
    replace_file(root.path() / file, text);
  };
  write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 10 kB\n");
  EXPECT_EQ(spare_memory(root.path()), 10240);

  write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.max", "9000\n");
  write("sys/fs/cgroup/job/memory.current", "8000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(spare_memory(root.path()), 4000);

  write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "3000\n");
  write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "500\n");
  EXPECT_EQ(spare_memory(root.path()), 2500);
}

}  // namespace
}  // namespace rankcheck
