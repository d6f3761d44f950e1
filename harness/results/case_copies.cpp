#include "harness/results/case_copies.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "harness/results/without_secrets.h"
#include "harness/support/secrets.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {
namespace {

constexpr int kTailLines = 20;
constexpr std::size_t kMostBytes = 16'384;

fs::path telling_launch(const fs::path& case_folder) {
  const auto returned = [](const RankEnd& end) { return end.ending == Ending::returned; };
  for (const LaunchKind kind : all_values<LaunchKind>()) {
    fs::path launch = launch_folder(case_folder, kind);
    if (!fs::exists(launch)) continue;
    if (!fs::exists(outcome_file(launch))) return launch;
    const auto outcome = Json::parse(read_file(outcome_file(launch))).get<Outcome>();
    if (!std::ranges::all_of(outcome.ends, returned)) return launch;
  }
  return launch_folder(case_folder, LaunchKind::main);
}

}  // namespace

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

std::vector<std::string> read_log_tails(const fs::path& case_folder) {
  const fs::path launch = telling_launch(case_folder);
  std::vector<std::string> tails;
  for (int rank = 0; fs::exists(RankFiles(launch, rank).log); ++rank) {
    // Before it is cut, which might leave a part of a credential.
    tails.push_back(process_secrets().hide(last_lines(RankFiles(launch, rank).log, kTailLines)));
  }
  for (std::string& tail : tails) {
    tail.erase(0, tail.size() - std::min(tail.size(), kMostBytes / tails.size()));
  }
  return tails;
}

}  // namespace rankcheck
