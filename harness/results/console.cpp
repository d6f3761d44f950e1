#include "harness/results/console.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <utility>

#include "harness/results/case_text.h"
#include "harness/results/overview.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr std::size_t kMostFailuresInFull = 10;
constexpr std::string_view kEraseLine = "\r\x1b[K";

struct VerdictLook {
  std::string_view label;
  std::string_view in_summary;
  int ansi_colour;
};

VerdictLook look_of(Verdict verdict) {
  constexpr auto kLooks = std::to_array<VerdictLook>({
      {"PASS", "passed", 32},
      {"FAIL", "failed", 31},
      {"KNOWN", "known", 36},
      {"SKIP", "skipped", 33},
      {"ERROR", "in error", 35},
  });
  return kLooks.at(static_cast<std::size_t>(verdict));
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::size_t width_of_standard_output() {
  winsize size = {};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ConsoleStyle ConsoleStyle::detect(std::string program) {
  ConsoleStyle style{.program = std::move(program)};
  if (::isatty(STDOUT_FILENO) != 0 && variable("TERM") != "dumb") {
    style.colour = variable("NO_COLOR").empty();
    style.terminal_width = width_of_standard_output;
  }
  return style;
}

void Console::show_status(std::string_view text) {
  if (!style_.terminal_width) return;
  // A line that wraps could not be erased. No character is wider than its bytes are many.
  const std::string line = printable(text).substr(0, style_.terminal_width() - 1);
  stream_ << kEraseLine << printable(line) << std::flush;
  progress_shown_ = true;
}

void Console::say(std::string_view line) {
  if (!line.empty()) print(fmt::format("{}\n", line));
  stream_.flush();
}

void Console::begin(const Environment& environment, const std::vector<CaseResult>& cases, int jobs,
                    std::string_view how) {
  planned_ = cases.size();
  for (const CaseResult& result : cases) columns_.measure(case_cells(result));
  print(describe_machine(environment));
  if (std::ranges::any_of(cases, &CaseResult::shared_gpus)) {
    print("Some cases share GPUs between ranks: there, which GPU a tensor is on proves nothing.\n");
  }
  if (!cases.empty()) {
    print(fmt::format("Running {}{}, {} at a time\n\n", count_of(cases.size(), "case"), how, jobs));
  }
  stream_.flush();
}

void Console::started(const CaseResult& result) { running_.push_back(result.id); }

void Console::finished(const CaseResult& result) {
  std::erase(running_, result.id);
  ++finished_;
  if (result.went_wrong()) ++gone_wrong_;
  TableRow cells = case_cells(result);
  cells.push_back(case_remark(result));
  print_case(result, columns_.line(cells));
  redraw_progress();
  stream_.flush();
}

void Console::redraw_progress() {
  if (planned_ == 0) return;
  constexpr std::size_t kBarWidth = 20;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - start_);
  std::string line =
      fmt::format("[{:<{}}] {}/{}  {}:{:02}", std::string(kBarWidth * finished_ / planned_, '='),
                  kBarWidth, finished_, planned_, seconds.count() / 60, seconds.count() % 60);
  if (gone_wrong_ > 0) line += fmt::format("  {} went wrong", gone_wrong_);
  if (!running_.empty()) line += "  " + running_.front();
  show_status(line);
}

void Console::end(const Results& results, const fs::path& out) {
  erase_progress();
  if (planned_ == 0) return;
  print_summary(results);
  if (runs_script(results.command)) print(describe_evidence(results));
  std::set<std::string> notes;
  for (const CaseResult& result : results.cases) {
    for (const std::string& note : result.notes) {
      if (notes.insert(note).second) print(fmt::format("Note: {}.\n", note));
    }
  }
  print_failures(results, out);
  if (const std::string table = describe_baseline(results); !table.empty()) print("\n" + table);
  if (const std::string table = describe_unmatched(results); !table.empty()) print("\n" + table);
  if (const std::string table = describe_untested(results, declaration_); !table.empty())
    print("\n" + table);
  print(fmt::format("\nResults: {}\n", (out / "results.json").string()));
  if (const std::string table = describe_faults(results); !table.empty()) print("\n" + table);
  stream_.flush();
}

void Console::print_summary(const Results& results) {
  const std::size_t count = results.cases.size();
  print(fmt::format("\n{}{} in {:.1f}s", count < planned_ ? fmt::format("{} of ", count) : "",
                    count_of(std::max(count, planned_), "case"), results.seconds));
  std::string_view separator = ": ";
  for (const Verdict verdict : all_values<Verdict>()) {
    if (results.count(verdict) == 0) continue;
    print(std::exchange(separator, ", "));
    print_coloured(fmt::format("{} {}", results.count(verdict), look_of(verdict).in_summary),
                   verdict);
  }
  print("\n");
}

void Console::print_failures(const Results& results, const fs::path& out) {
  const std::vector<AlikeCases> groups = group_failures(results);
  for (std::size_t i = 0; i < std::min(groups.size(), kMostFailuresInFull); ++i) {
    const CaseResult& result = *groups[i].front();
    print("\n");
    print_case(result, Columns().line(case_cells(result)));
    print(describe_findings(result));
    if (result.logs) print(labelled("logs", (out / *result.logs / "").string()));
    const std::string_view arguments =
        std::string_view(result.rerun).substr(result.rerun.find(' '));
    print(labelled("rerun", shell_command({style_.program}).append(arguments)));
    print(labelled("alike", describe_alike(groups[i])));
  }
  if (groups.size() > kMostFailuresInFull) {
    std::size_t rest = 0;
    for (std::size_t i = kMostFailuresInFull; i < groups.size(); ++i) rest += groups[i].size();
    print(
        fmt::format("\n{} went wrong in other ways; see results.json.\n", count_of(rest, "case")));
  }
}

void Console::print_case(const CaseResult& result, std::string_view rest) {
  print_coloured(fmt::format("{:<5}", look_of(result.verdict).label), result.verdict);
  const std::string time =
      result.verdict == Verdict::skip ? "" : fmt::format("{:.2f}s", result.seconds);
  print(fmt::format("{:>7}  {}\n", time, rest));
}

void Console::print(std::string_view text) {
  erase_progress();
  stream_ << printable(text);
}

void Console::print_coloured(std::string_view text, Verdict as) {
  erase_progress();
  if (style_.colour) stream_ << fmt::format("\x1b[1;{}m", look_of(as).ansi_colour);
  print(text);
  if (style_.colour) stream_ << "\x1b[0m";
}

void Console::erase_progress() {
  if (std::exchange(progress_shown_, false)) stream_ << kEraseLine << std::flush;
}

}  // namespace rankcheck
