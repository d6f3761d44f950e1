#include "harness/cli/exit_status.h"

#include <fmt/format.h>

#include <iostream>

#include "harness/results/text.h"
#include "harness/support/errors.h"
#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

std::string& refusal_message() {
  static std::string message;
  return message;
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

std::string describe_exit_statuses(std::string_view passed, std::string_view failed) {
  return fmt::format(R"(Exit status:
  0      {}
  1      {}
  2      bad arguments or a bad file
  125    no failure, but no full verdict
  128+N  interrupted by signal N)",
                     passed, failed);
}

void print_error(std::string_view message) {
  std::cerr << "rankcheck: " + printable(message) + "\n";
}

}  // namespace rankcheck
