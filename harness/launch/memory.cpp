#include "harness/launch/memory.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <string>

namespace rankcheck {
namespace {

struct CgroupVersion {
  std::string_view controller;  ///< As /proc/self/cgroup has it.
  const char* mount;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> cached;  ///< These count as usage, but are given up when need be.
};

constexpr auto kCgroupVersions = std::to_array<CgroupVersion>({
    {"::/", "sys/fs/cgroup", "memory.max", "memory.current", {"active_file", "inactive_file"}},
    {":memory:/",
     "sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
});

constexpr std::int64_t kUnlimited = std::numeric_limits<std::int64_t>::max();

std::int64_t spare_in(const fs::path& cgroup, const CgroupVersion& version) {
  std::int64_t limit = 0;
  std::int64_t usage = 0;
  if (!(std::ifstream(cgroup / version.limit) >> limit)) return kUnlimited;
  std::ifstream(cgroup / version.usage) >> usage;
  for (const char* key : version.cached)
    usage -= number_after(cgroup / "memory.stat", key).value_or(0);
  return limit - std::max<std::int64_t>(usage, 0);
}

}  // namespace

std::optional<std::int64_t> number_after(const fs::path& file, std::string_view key) {
  std::ifstream words(file);
  std::int64_t number = 0;
  for (std::string word; words >> word;) {
    if (word == key && words >> number) return number;
    words.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

std::int64_t spare_memory(const fs::path& root) {
  const std::optional<std::int64_t> spare_kib =
      number_after(root / "proc/meminfo", "MemAvailable:");
  std::int64_t spare = spare_kib ? *spare_kib << 10 : kUnlimited;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    for (const CgroupVersion& version : kCgroupVersions) {
      const std::size_t found = line.find(version.controller);
      if (found == std::string::npos) continue;
      // Each group above this process's own may have a limit too.
      fs::path cgroup = root / version.mount;
      spare = std::min(spare, spare_in(cgroup, version));
      for (const fs::path& name : fs::path(line.substr(found + version.controller.size()))) {
        spare = std::min(spare, spare_in(cgroup /= name, version));
      }
    }
  }
  return spare;
}

}  // namespace rankcheck
