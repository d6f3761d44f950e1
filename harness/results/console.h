// What a run prints: the machine, a line for each case, a summary, then the failures in full.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "harness/results/results.h"
#include "harness/results/text.h"
#include "harness/results/untested.h"
#include "harness/support/files.h"

namespace rankcheck {

struct ConsoleStyle {
  bool colour = false;
  /// Set on a terminal, which then gets a line of progress below the cases.
  std::function<std::size_t()> terminal_width = {};
  /// Stands for "rankcheck" in rerun commands, since that may not be on the PATH.
  std::string program = "rankcheck";

  /// The style that suits standard output.
  static ConsoleStyle detect(std::string program);
};

/// Whatever it prints has passed through `printable`.
class Console {
 public:
  Console(std::ostream& stream, ConsoleStyle style) : stream_(stream), style_(std::move(style)) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { erase_progress(); }

  /// On a terminal, says what the run waits for until the next output replaces it.
  void show_status(std::string_view text);

  /// Prints a line, unless it is empty.
  void say(std::string_view line);

  /// `cases` are all that are to come, so that their lines can be aligned. `how` follows their
  /// number, as in ", 5 times each".
  void begin(const Environment& environment, const std::vector<CaseResult>& cases, int jobs,
             std::string_view how = "");

  /// With one, the run ends by showing how to declare what it left untested.
  void set_declaration(std::optional<Declaration> declaration) {
    declaration_ = std::move(declaration);
  }

  void started(const CaseResult& result);
  void finished(const CaseResult& result);
  void redraw_progress();

  /// `out` is the folder that holds the results.
  void end(const Results& results, const fs::path& out);

 private:
  using Clock = std::chrono::steady_clock;

  void print(std::string_view text);
  void print_coloured(std::string_view text, Verdict as);
  void print_case(const CaseResult& result, std::string_view rest);
  void print_summary(const Results& results);
  void print_failures(const Results& results, const fs::path& out);
  void erase_progress();

  std::ostream& stream_;
  ConsoleStyle style_;
  std::optional<Declaration> declaration_;
  Columns columns_;
  Clock::time_point start_ = Clock::now();
  std::size_t planned_ = 0;
  std::size_t finished_ = 0;
  std::size_t gone_wrong_ = 0;
  std::vector<std::string> running_;  ///< Ids, the oldest first.
  bool progress_shown_ = false;
};

}  // namespace rankcheck
