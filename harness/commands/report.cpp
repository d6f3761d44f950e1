#include "harness/commands/report.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <optional>

#include "harness/commands/exit_status.h"
#include "harness/launch/parts.h"
#include "harness/launch/process.h"
#include "harness/results/old_reports.h"
#include "harness/results/results_file.h"
#include "harness/results/without_secrets.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

[[noreturn]] void become_renderer(const std::vector<std::string>& words) {
  // -P keeps the current folder off the path.
  Process renderer{{own_python(), "-P", "-Xutf8", "-m", "rankcheck_reports"}};
  renderer.argv.insert(renderer.argv.end(), words.begin(), words.end());
  prepend_path(renderer.environment, "PYTHONPATH", prefix() / "share/rankcheck/reports");
  become(renderer, own_python() + ", which renders reports");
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

}  // namespace

int render_report(const ReportOptions& options) {
  return exit_status([&]() -> Conclusion {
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
    add_files("--results", options.results);
    add_files("--compare", options.earlier);

    const fs::path first = options.results.front();
    const fs::path out =
        options.out.value_or(fs::is_directory(first) ? first : first.parent_path());
    try {
      for (const std::string& note : retire_reports(out)) print_error(note);
    } catch (const std::exception& error) {
      throw UsageError(
          fmt::format("cannot write the report to {}: {}", out.string(), error.what()));
    }
    words.push_back("--out=" + out.string());
    become_renderer(words);
  });
}

}  // namespace rankcheck
