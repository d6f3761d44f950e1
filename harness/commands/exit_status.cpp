#include "harness/commands/exit_status.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "harness/results/old_reports.h"
#include "harness/results/output_folder.h"
#include "harness/results/text.h"
#include "harness/support/errors.h"
#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

std::string& refusal_message() {
  static std::string message;
  return message;
}

void print_retirements(const auto& retire) try {
  for (const std::string& note : retire()) print_error(note);
} catch (const std::exception& error) {
  print_error(fmt::format("warning: an earlier verdict may still stand: {}", error.what()));
}

}  // namespace

Conclusion conclude(const Results& results) {
  if (results.count(Verdict::fail) > 0) return Conclusion::failed;
  const bool judged = results.count(Verdict::pass) + results.count(Verdict::known) > 0;
  const bool whole =
      results.complete && results.shortfalls.empty() && results.count(Verdict::error) == 0;
  return judged && whole ? Conclusion::passed : Conclusion::no_verdict;
}

int exit_status(const std::function<Conclusion()>& command) {
  constexpr int kPassed = 0;
  constexpr int kFailed = 1;
  constexpr int kSignalBase = 128;

  int status = kNoVerdictStatus;
  try {
    const Conclusion conclusion = command();
    if (conclusion == Conclusion::failed) {
      status = kFailed;
    } else if (!std::cout.flush()) {
      throw HarnessError("cannot write to standard output");
    } else if (conclusion == Conclusion::passed) {
      status = kPassed;
    }
  } catch (const UsageError& error) {
    print_error(error.what());
    refusal_message() = error.what();
    status = kBadInputStatus;
  } catch (const std::exception& error) {
    if (interruption() == 0) print_error(error.what());
  }
  return interruption() == 0 ? status : kSignalBase + interruption();
}

std::string_view last_refusal() { return refusal_message(); }

void print_error(std::string_view message) {
  std::cerr << "rankcheck: " + printable(message) + "\n";
}

void withdraw_verdict_in(const fs::path& out, const std::string& reason) {
  print_retirements([&] { return withdraw_verdict(out, reason); });
}

void withdraw_reports_in(const fs::path& out) {
  print_retirements([&] { return retire_reports(out); });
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
