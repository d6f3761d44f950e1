#include "harness/commands/compare/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/checks/comparison/resume.h"
#include "harness/commands/compare/compare.h"
#include "harness/results/text.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

constexpr std::string_view kPlaceholder = "{checkpoint}";
/// Twice the interval at which the Transformers Trainer saves by default.
constexpr int kMostStepsToCheckpoint = 1000;
constexpr int kUpdatesCompared = 6;

/// As `Settings` in python/rankcheck/_probe/restarts/settings.py, which explains them.
struct RestartSettings {
  std::string recorder = "restarts";
  int seed = 0;
  std::optional<int> first_update = {};
  int updates = kUpdatesCompared;
  int most_steps = kMostStepsToCheckpoint;
  bool needs_optimizer = false;
  std::vector<std::string> checkpoint_files = {};
  double nudge = 0;
};

RANKCHECK_JSON_FIELDS(RestartSettings, recorder, seed, first_update, updates, most_steps,
                      needs_optimizer, checkpoint_files, nudge)

/// One rank may have moved what another wrote.
std::vector<std::string> files_of(const Restarts& interrupted) {
  std::set<std::string> files;
  for (const Restart& rank : interrupted) files.insert(rank.files.begin(), rank.files.end());
  std::erase_if(files, [](const std::string& file) { return !fs::is_regular_file(file); });
  return {files.begin(), files.end()};
}

class Restarter {
 public:
  Restarter(Runs& runs, const watch::ScriptSpec& spec, const std::vector<std::string>& restart)
      : runs_(runs), spec_(spec), restart_(restart) {}

  /// A restart that reads no file of the checkpoint may have been given the wrong one of several
  /// paths, or an export of the weights may have been taken for the checkpoint. So it tries again.
  Answer judge() {
    const bool takes_path = restart_.back().find(kPlaceholder) != std::string::npos;
    for (std::size_t choice = 0;; ++attempt_) {
      const Restarts interrupted = interrupt();
      const std::vector<fs::path> candidates = checkpoint_candidates(interrupted);
      const fs::path& path = candidates.at(std::min(choice, candidates.size() - 1));
      if (std::optional<Answer> answer = restart_from(interrupted, path)) return *std::move(answer);
      if (takes_path && ++choice < candidates.size()) continue;
      if (needs_optimizer_ || std::ranges::any_of(interrupted, &Restart::has_optimizer)) {
        throw NoVerdict(failure_);
      }
      needs_optimizer_ = true;
      choice = 0;
    }
  }

  [[nodiscard]] int steps() const { return steps_; }

 private:
  [[nodiscard]] std::string name_of(const char* run) const {
    return attempt_ == 0 ? run : fmt::format("{}-{}", run, attempt_ + 1);
  }

  watch::Watched start(const char* run, watch::ScriptSpec spec, const RestartSettings& settings,
                       Files files = Files::restore) {
    spec.compare = settings;
    return runs_.watch(name_of(run), spec, files);
  }

  /// Throws NoVerdict unless all its ranks have ended in order.
  [[nodiscard]] Restarts read(const char* run, const watch::Watched& watched) const try {
    if (const auto trouble = watched.observation.trouble(watched.timed_out)) {
      throw HarnessError(*trouble);
    }
    return read_restarts(runs_.folder_of(name_of(run)), watched.observation.ranks());
  } catch (const HarnessError& error) {
    throw NoVerdict(fmt::format("the {} run broke off: {}", run, error.what()));
  }

  Restarts interrupt() {
    const RestartSettings settings{.updates = 1,
                                   .most_steps = spec_.steps.value_or(kMostStepsToCheckpoint),
                                   .needs_optimizer = needs_optimizer_};
    // If it breaks off, the run under `watch`'s checks is to come as far, and say why.
    if (attempt_ == 0) steps_ = settings.most_steps;
    const Restarts run = read("interrupted", start("interrupted", spec_, settings, Files::keep));
    if (attempt_ == 0) steps_ = std::min(steps_, kDefaultSteps);
    const auto has_updates = [](const Restart& rank) { return !rank.updates.empty(); };
    if (std::ranges::none_of(run, has_updates) || files_of(run).empty()) {
      throw NoVerdict(attempt_ == 0 ? describe_lack(run) : failure_);
    }
    for (const Restart& rank : run) {
      if (has_updates(rank) && rank.updates_before == run.front().updates_before) continue;
      throw NoVerdict(
          "the ranks are at different steps when the checkpoint is saved: put a barrier after it");
    }
    steps_ = run.front().updates.front().step + kUpdatesCompared;
    return run;
  }

  static std::string describe_lack(const Restarts& run) {
    const std::string steps = count_of(run.front().updates_before, "step");
    if (std::ranges::any_of(run, &Restart::has_saved)) {
      return fmt::format(
          "the script saves only after the last of its {}, so a restart has nothing left to do. "
          "Have it save sooner, or train for longer",
          steps);
    }
    return fmt::format(
        "the script saved no checkpoint in {}{}. A checkpoint is weights that torch.save, "
        "torch.distributed.checkpoint or safetensors writes after a step. Have it save sooner{}",
        run.front().ran_out ? "its " : "", steps, run.front().ran_out ? "" : ", or raise --steps");
  }

  /// Nothing if the script did not take the checkpoint up. `failure_` then says so.
  std::optional<Answer> restart_from(const Restarts& interrupted, const fs::path& checkpoint) {
    watch::ScriptSpec spec = spec_;
    spec.command = restart_;
    spec.command.back() = with_checkpoint(spec.command.back(), checkpoint);
    // Another seed, as a new process has: what a script draws with no seed is lost in a restart.
    const watch::Watched watched = start(
        "resumed", spec, {.seed = 1, .first_update = 0, .checkpoint_files = files_of(interrupted)});
    const bool has_read = fs::exists(runs_.folder_of(name_of("resumed")) / "has-read");
    const std::string shown = fs::proximate(checkpoint);

    if (const auto trouble = watched.observation.trouble(watched.timed_out)) {
      if (has_read) return breakdown(watched, shown, *trouble);
      if (attempt_ == 0) {
        failure_ = fmt::format("the restart broke off before it read {}: {}", shown, *trouble);
      }
      return std::nullopt;
    }
    const Restarts resumed = read("resumed", watched);
    if (resumed.size() != interrupted.size()) {
      throw NoVerdict(fmt::format("the restart has {}, and the first start {}",
                                  count_of(resumed.size(), "rank"), interrupted.size()));
    }
    if (has_read || has_saved_weights(interrupted, resumed)) return relate(interrupted, resumed);
    if (attempt_ == 0) {
      failure_ = fmt::format(
          "the script did not resume: it saved {} before step {}, and did not read that when it "
          "started again. If it needs an option to, pass --resume-with 'COMMAND --resume {}'",
          shown, interrupted.front().updates.front().step, kPlaceholder);
    }
    return std::nullopt;
  }

  /// The script has read its own checkpoint, and then crashed or hung.
  static Answer breakdown(const watch::Watched& watched, const std::string& checkpoint,
                          const std::string& trouble) {
    Answer answer;
    for (Finding& finding : watched.observation.judge(watched.timed_out, {}).findings) {
      finding.message += fmt::format(" (in the restart from {})", checkpoint);
      answer.findings.note(std::move(finding));
    }
    answer.findings.cannot_tell(Check::resume, "the restart broke off: " + trouble);
    return answer;
  }

  Answer relate(const Restarts& interrupted, const Restarts& resumed) {
    RestartSettings settings{.first_update = interrupted.front().updates_before};
    const Restarts whole = read("uninterrupted", start("uninterrupted", spec_, settings));
    settings.nudge = nudge_for(roundoff_of({whole.front().sketches}, {}));
    std::optional<Restarts> nudged;
    return judge_resume({interrupted, resumed, whole, [&]() -> const Restarts& {
                           if (!nudged) nudged = read("nudged", start("nudged", spec_, settings));
                           return *nudged;
                         }});
  }

  Runs& runs_;
  const watch::ScriptSpec& spec_;
  const std::vector<std::string>& restart_;
  int attempt_ = 0;
  int steps_ = 0;
  bool needs_optimizer_ = false;
  std::string failure_;  ///< Of the first attempt, which had the likeliest checkpoint.
};

}  // namespace

Resumption against_restart(Runs& runs, const watch::ScriptSpec& spec,
                           const std::vector<std::string>& restart) {
  Restarter restarter(runs, spec, restart);
  Resumption result;
  try {
    result.answer = restarter.judge();
  } catch (const NoVerdict& reason) {
    result.answer.findings.cannot_tell(Check::resume, reason.what());
    runs.put_files_back();
  }
  result.steps = restarter.steps();
  return result;
}

std::vector<fs::path> checkpoint_candidates(const Restarts& interrupted) {
  const std::vector<std::string> files = files_of(interrupted);
  fs::path folder = fs::path(files.front()).parent_path();
  for (const std::string& file : files) {
    while (folder.has_relative_path() && !file.starts_with(folder.string() + "/")) {
      folder = folder.parent_path();
    }
  }
  // A script may save the best weights so far beside the latest.
  const fs::path largest = *std::ranges::max_element(files, {}, [](const fs::path& file) {
    return std::pair(file.filename().string().find("best") == std::string::npos,
                     fs::file_size(file));
  });
  if (largest.extension() == ".distcp") {
    if (folder == largest.parent_path()) return {folder};
    return {folder, largest.parent_path()};
  }
  const auto writers =
      std::ranges::count_if(interrupted, [](const Restart& rank) { return !rank.files.empty(); });
  const bool has_safetensors = std::ranges::any_of(
      files, [](const std::string& file) { return file.ends_with(".safetensors"); });
  std::vector<fs::path> candidates = {largest, folder};
  if (files.size() > 1 && (writers > 1 || has_safetensors)) std::ranges::reverse(candidates);
  if (folder != largest.parent_path()) candidates.push_back(largest.parent_path());
  return candidates;
}

std::string with_checkpoint(std::string line, const fs::path& checkpoint) {
  const std::string quoted = shell_command({checkpoint.string()});
  for (std::size_t at = 0; (at = line.find(kPlaceholder, at)) != std::string::npos;) {
    const std::size_t end = at + kPlaceholder.size();
    const bool has_quotes = at > 0 && end < line.size() && line[at - 1] == line[end] &&
                            (line[end] == '"' || line[end] == '\'');
    if (has_quotes) --at;
    line.replace(at, kPlaceholder.size() + (has_quotes ? 2 : 0), quoted);
    at += quoted.size();
  }
  return line;
}

}  // namespace rankcheck::compare
