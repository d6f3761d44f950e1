#include "harness/launch/leftovers.h"

#include <fmt/format.h>

#include <fstream>
#include <sstream>

namespace rankcheck {
namespace {

bool is_pythons_socket(const fs::path& path) {
  return path.parent_path().filename().string().starts_with("pymp-");
}

/// Those of `descriptors`, which are as /proc links to them.
std::set<fs::path> find_listeners(const std::set<std::string>& descriptors) {
  constexpr std::string_view kListens = "00010000";
  std::set<fs::path> paths;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    std::string other;
    std::string flags;
    std::string inode;
    std::string path;
    std::istringstream fields(line);
    fields >> other >> other >> other >> flags >> other >> other >> inode >> std::ws;
    std::getline(fields, path);
    if (flags == kListens && is_pythons_socket(path) &&
        descriptors.contains(fmt::format("socket:[{}]", inode))) {
      paths.insert(path);
    }
  }
  return paths;
}

}  // namespace

std::set<fs::path> find_leftovers(pid_t pid) {
  std::set<std::string> descriptors;
  std::error_code gone;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", pid), gone), end; entry != end;
       entry.increment(gone)) {
    descriptors.insert(fs::read_symlink(*entry, gone));
  }
  if (descriptors.empty()) return {};
  std::set<fs::path> leftovers = find_listeners(descriptors);
  const std::string own_batch = fmt::format("/dev/shm/torch_{}_", pid);
  for (const std::string& target : descriptors) {
    if (target.starts_with(own_batch)) leftovers.insert(target);
  }
  return leftovers;
}

void remove_leftovers(const std::set<fs::path>& leftovers) {
  std::error_code in_use;
  for (const fs::path& path : leftovers) {
    fs::remove(path, in_use);
    if (is_pythons_socket(path)) fs::remove(path.parent_path(), in_use);
  }
}

}  // namespace rankcheck
