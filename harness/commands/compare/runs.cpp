#include "harness/commands/compare/runs.h"

#include <fmt/format.h>

#include "harness/support/text.h"

namespace rankcheck::compare {

Runs::~Runs() {
  try {
    servers_.kill_forks();
    originals_.roll_back();
  } catch (const std::exception& error) {  // The copies are still there, and the command says so.
    fmt::print(stderr, "rankcheck: {}\n", error.what());
  }
}

watch::Watched Runs::watch(const std::string& name, const watch::ScriptSpec& spec, Files files) {
  fs::create_directories(folder_of(name));
  originals_.start_journal();
  watch::ScriptSpec forked = spec;
  forked.forks = servers_.folder();
  watch::Watched watched = watch::launch(forked, folder_of(name), originals_, [&] {
    servers_.start_wanted();
    tick_();
  });
  servers_.kill_forks();
  if (files == Files::keep) return watched;
  if (const std::vector<std::string> failures = originals_.roll_back(); !failures.empty()) {
    watched.observation.abandon("a file could not be put back: " + failures.front());
  }
  return watched;
}

void Runs::put_files_back() {
  if (const std::vector<std::string> failures = originals_.roll_back(); !failures.empty()) {
    throw HarnessError("a file could not be put back: " + failures.front());
  }
}

Recordings Runs::record(const std::string& name, std::string_view what, watch::ScriptSpec spec,
                        const SketchSettings& settings) {
  spec.compare = settings;
  spec.gpu_bytes.reset();  // In fp32, or on one rank, the script needs more.
  const watch::Watched watched = watch(name, spec);
  const watch::Observation& seen = watched.observation;
  if (const std::optional<std::string> trouble = seen.trouble(watched.timed_out)) {
    const bool is_alone = spec.ranks == 1 && settings.changes_layout;
    throw NoVerdict(fmt::format(
        "the run {} broke off: {}{}", what, *trouble,
        is_alone ? ". If the script needs several ranks, pass --against with a command for one"
                 : ""));
  }
  if (seen.ranks() != spec.ranks) {
    throw NoVerdict(fmt::format(
        "the run {} has {}, as the script starts them itself. Pass --against with a command that "
        "trains in one process",
        what, count_of(seen.ranks(), "rank")));
  }
  try {
    return read_recordings(folder_of(name), seen.ranks());
  } catch (const HarnessError& error) {
    throw NoVerdict(fmt::format("in the run {}, {}", what, error.what()));
  }
}

void Runs::drop_tensors() const {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(folder_)) {
    if (file.extension() == ".pt" || file.extension() == ".bin") files.push_back(file);
  }
  for (const fs::path& file : files) fs::remove(file);
}

}  // namespace rankcheck::compare
