#include "harness/cli/refusal.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "harness/cli/commands.h"
#include "harness/cli/config.h"
#include "harness/cli/options.h"
#include "harness/results/old_reports.h"
#include "harness/results/output_folder.h"
#include "harness/support/has.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

std::optional<fs::path> named_output(const std::vector<std::string>& options) {
  constexpr std::string_view kJoined = "--out=";
  std::optional<fs::path> out;
  for (auto word = options.begin(); word != options.end(); ++word) {
    if (word->starts_with(kJoined)) out = expand_home(word->substr(kJoined.size()));
    if (*word == "--out" && word + 1 != options.end()) out = expand_home(word[1]);
  }
  return out;
}

void print_retirements(const auto& retire) try {
  for (const std::string& note : retire()) print_error(note);
} catch (const std::exception& error) {
  print_error(fmt::format("warning: an earlier verdict may still stand: {}", error.what()));
}

}  // namespace

void withdraw_verdict_in(const fs::path& out, const std::string& reason) {
  print_retirements([&] { return withdraw_verdict(out, reason); });
}

void withdraw_verdict_for(const std::vector<std::string>& words, const std::string& reason) {
  const std::vector options(words.begin(), std::ranges::find(words, "--"));
  if (options.empty() || has(options, "--list")) return;
  const std::string& command = options.front();
  std::optional<fs::path> out = named_output(options);
  if (command == "report") {
    if (out) print_retirements([&] { return retire_reports(*out); });
    return;
  }
  // A misspelt command may be one that only reads, so it counts only if it has an --out.
  for (const auto& [name, each] : all_commands()) {
    if (name != command) continue;
    Arguments arguments("rankcheck");
    each->declare(arguments);
    if (arguments.config_note == nullptr) return;  // It has no cases, and so no verdict.
    if (!out && !has(options, kNoConfig)) out = configured_output(command);
    if (!out) out = SharedOptions().out;
  }
  if (out) withdraw_verdict_in(*out, reason);
}

bool is_under_git_bisect() {
  if (std::getenv("GIT_EXEC_PATH") == nullptr) return false;  // git sets it for all that it starts.
  std::error_code absent;
  fs::path top = fs::current_path(absent);
  while (top.has_relative_path() && !fs::exists(top / ".git", absent)) top = top.parent_path();
  // In a linked worktree or a submodule, .git is a file that names the folder.
  constexpr std::string_view kLink = "gitdir: ";
  std::string line;
  if (fs::is_regular_file(top / ".git", absent)) std::getline(std::ifstream(top / ".git"), line);
  const fs::path git = top / (line.starts_with(kLink) ? line.substr(kLink.size()) : ".git");
  return fs::exists(git / "BISECT_START", absent);
}

}  // namespace rankcheck
