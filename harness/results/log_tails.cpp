#include "harness/results/log_tails.h"

#include <algorithm>

#include "harness/support/secrets.h"
#include "harness/support/text.h"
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
