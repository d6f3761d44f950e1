// `rankcheck report`: finds the results, and becomes the Python program in reports/ that renders
// them.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>

#include "harness/cli/commands.h"
#include "harness/cli/trainers.h"
#include "harness/results/earlier_results.h"
#include "harness/results/old_reports.h"
#include "harness/results/results_file.h"
#include "harness/results/without_secrets.h"
#include "harness/support/layout.h"
#include "harness/support/torch_build.h"

namespace rankcheck {
namespace {

constexpr const char* kReportFooter = R"(Examples:
  rankcheck report rankcheck-results
  rankcheck report shard-1 shard-2 --out merged
  rankcheck report rankcheck-results --compare results-of-main

It exits 0 once it has written both files, whatever their verdict.)";

/// Replaces this process, so that signals and the exit status are the program's own.
[[noreturn]] void become_renderer(std::vector<std::string> words) {
  ::setenv("PYTHONPATH", python_path_with(prefix() / "share/rankcheck/reports").c_str(), 1);
  // -P keeps the current folder off the path.
  const std::string python = default_python();
  words.insert(words.begin(), {python, "-P", "-Xutf8", "-m", "rankcheck_reports"});

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  ::execvp(python.c_str(), argv.data());
  throw_errno(fmt::format("cannot start {}, which renders reports", python));
}

/// Where the renderer can read these results without their credentials, if they have any.
std::optional<std::string> copy_if_it_has_secrets(const fs::path& file) try {
  if (!fs::is_regular_file(file)) return std::nullopt;
  Results results = read_results(file);
  if (!hide_secrets_in_stored(results)) return std::nullopt;
  const Descriptor copy(::memfd_create("results", MFD_CLOEXEC));
  write_all(copy, results_json(results), "a copy of " + file.string());
  return fmt::format("/proc/self/fd/{}", ::fcntl(copy.get(), F_DUPFD, 0));  // It stays open.
} catch (const UsageError&) {
  return std::nullopt;  // The renderer reads more forms, and says what is wrong with the others.
}

class ReportCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Render results as report.html, and as summary.md for a pull request";
    arguments.footer = kReportFooter;
    Argument& results = arguments.positionals(
        "DIR", "A run's folder, its results.json, or a folder of runs' folders; several are merged",
        results_);
    results.required = true;
    arguments.values("--compare", "PATH",
                     "An earlier run: mark what is new, gone, still failing or fixed since",
                     [this](const std::string& path) { earlier_.push_back(path); });
    arguments.value("--out", "DIR", "Gets report.html and summary.md (default: the first DIR)",
                    [this](const std::string& path) { out_ = path; });
  }

  int run(const Invocation&) override {
    return exit_status([this]() -> Conclusion {
      std::vector<std::string> words;
      const auto add_files = [&](std::string_view option, const std::vector<std::string>& paths) {
        for (const std::string& path : paths) {
          for (const fs::path& file : find_results_files(path)) {
            refuse_unlikely_results(file);
            words.push_back(fmt::format("{}={}", option, file.string()));
            if (const std::optional<std::string> copy = copy_if_it_has_secrets(file)) {
              words.push_back(fmt::format("--copy={}:{}", *copy, file.string()));
            }
          }
        }
      };
      add_files("--results", results_);
      add_files("--compare", earlier_);

      const fs::path first = results_.front();
      const fs::path out = out_.value_or(fs::is_directory(first) ? first : first.parent_path());
      try {
        for (const std::string& note : retire_reports(out)) print_error(note);
      } catch (const std::exception& error) {
        throw UsageError(
            fmt::format("cannot write the report to {}: {}", out.string(), error.what()));
      }
      words.push_back("--out=" + out.string());
      become_renderer(std::move(words));
    });
  }

 private:
  std::vector<std::string> results_;
  std::vector<std::string> earlier_;
  std::optional<fs::path> out_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace rankcheck
