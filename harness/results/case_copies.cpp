#include "harness/results/case_copies.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "harness/results/without_secrets.h"
#include "harness/support/user_files.h"

namespace rankcheck {

std::string unused_name(const fs::path& parent, const std::string& id) {
  std::string name = id;
  for (int number = 2; fs::exists(fs::symlink_status(parent / name)); ++number) {
    name = fmt::format("{}-{}", id, number);
  }
  return name;
}

std::vector<fs::directory_entry> readable_entries(const fs::path& case_folder) {
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(
           case_folder, fs::directory_options::skip_permission_denied)) {
    const bool is_plain = !entry.is_symlink() && (entry.is_directory() || entry.is_regular_file());
    if (is_plain && ::access(entry.path().c_str(), R_OK) == 0) entries.push_back(entry);
  }
  return entries;
}

void keep_if_asked(const std::string& id, const fs::path& case_folder) {
  const char* named = std::getenv("RANKCHECK_KEEP");
  if (named == nullptr || *named == '\0') return;
  const fs::path parent = expand_home(named);
  fs::create_directories(parent);
  fs::path copy;
  do {  // Another run may take the name first.
    copy = parent / unused_name(parent, id);
  } while (!fs::create_directory(copy));
  for (const fs::directory_entry& entry : readable_entries(case_folder)) {
    const fs::path target = copy / entry.path().lexically_relative(case_folder);
    if (entry.is_directory()) {
      fs::create_directory(target);
    } else {
      copy_without_secrets(entry, target);
    }
  }
}

}  // namespace rankcheck
