#include "harness/commands/known_options.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <utility>

#include "harness/catalog/catalog.h"
#include "harness/commands/exit_status.h"
#include "harness/results/known_draft.h"
#include "harness/results/known_file.h"
#include "harness/support/choices.h"
#include "harness/support/errors.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

fs::path built_in_folder() { return python_folder() / "rankcheck/known"; }

std::set<std::string> built_in_names() {
  std::set<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(built_in_folder(), absent)) {
    if (entry.path().extension() == ".toml") names.insert(entry.path().stem());
  }
  return names;
}

/// Not an error, since it may be a scenario file that this run leaves out. Neither can it hide a
/// failure: such an entry accepts nothing.
void warn_of_unknown_scenarios(const std::vector<KnownDeviation>& entries,
                               const std::vector<Scenario>& scenarios) {
  std::set<std::string_view> names = {kWatchScenario, kCompareScenario};
  for (const Scenario& scenario : scenarios) names.insert(scenario.name);
  std::set<std::string_view> unknown;
  for (const KnownDeviation& entry : entries) {
    for (const std::string& name : entry.scenarios) {
      if (name == kEveryScenario || names.contains(name) || !unknown.insert(name).second) continue;
      print_error(
          fmt::format("warning: {}: {}", entry.place, unknown_name("scenario", name, names)));
    }
  }
}

}  // namespace

fs::path find_known_file(const std::string& name) {
  const std::set<std::string> built_in = built_in_names();
  if (built_in.contains(name)) return built_in_folder() / (name + ".toml");
  std::error_code error;
  if (fs::exists(fs::status(name, error))) return name;
  if (name.ends_with(".toml") || name.find('/') != std::string::npos) {
    throw UsageError(fmt::format("--known: cannot read {}: {}", name, error.message()));
  }
  throw UsageError(fmt::format("--known: {}, or the path of a .toml file",
                               unknown_name("name", name, built_in)));
}

void read_known_option(SharedOptions& options, const std::vector<Scenario>& selected) {
  if (!options.known_name) return;
  const std::string name = *std::exchange(options.known_name, std::nullopt);
  const fs::path file = find_known_file(name);
  const bool is_built_in = file != name;

  // The selected ones come first, since a user's file may have a name that the catalog has too.
  std::vector<Scenario> scenarios = selected;
  for (Scenario& each : read_catalog(catalog_folder())) scenarios.push_back(std::move(each));

  options.known.entries = read_known(file, scenarios);
  options.known.options = {"--known", is_built_in ? name : fs::canonical(file).string()};
  warn_of_unknown_scenarios(options.known.entries, scenarios);
}

void check_new_known_file(const fs::path& file) {
  if (std::error_code error; fs::exists(fs::symlink_status(file, error))) {
    throw UsageError(fmt::format(
        "--write-known: {} exists, and is never overwritten; name a new file", file.string()));
  }
  const fs::path folder = fs::absolute(file).parent_path() / ".";
  if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    throw UsageError(fmt::format("--write-known: cannot write {}: {}", file.string(),
                                 std::generic_category().message(errno)));
  }
}

void write_known_file(const fs::path& file, const std::vector<CaseResult>& cases) {
  write_all(open_file(file, O_WRONLY | O_CREAT | O_EXCL), draft_known(cases), file);
}

}  // namespace rankcheck
