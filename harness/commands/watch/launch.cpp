#include "harness/commands/watch/launch.h"

#include <fmt/format.h>

#include <deque>

#include "harness/checks/streams/streams.h"
#include "harness/commands/watch/trace_reader.h"
#include "harness/launch/build_progress.h"
#include "harness/launch/memory.h"
#include "harness/launch/sockets.h"
#include "harness/support/interrupt.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"
#include "harness/trace/case_folder.h"

namespace rankcheck::watch {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};
constexpr Seconds kLongestSilence{1800};  // As long as Gloo waits.
constexpr int kLogLines = 8;

/// How long a state must last before the case is ended.
std::optional<Seconds> patience(RunState state) {
  switch (state) {
    case RunState::running:
      return std::nullopt;
    case RunState::failing:
      return Seconds(4);
    case RunState::stopping:
      return Seconds(5);  // For the script's `finally` blocks.
    case RunState::stuck:
      return Seconds(1.6);
    case RunState::unclear:
      return Seconds(120);  // Longer than NCCL takes to connect a pair, or a backward pass.
    case RunState::deadlocked:
      return Seconds(0.3);
    case RunState::over:
      return Seconds(0);
  }
  return std::nullopt;
}

/// A real model may need nearly all of the memory, so there is no limit but what is there. This
/// much is left over, as ranks go on allocating between two looks.
std::int64_t memory_reserve(std::int64_t spare_at_start) {
  constexpr std::int64_t kMostBytes = std::int64_t{4} << 30;
  return std::min(spare_at_start / 12, kMostBytes);
}

}  // namespace

Watched launch(const ScriptSpec& spec, const fs::path& folder, Originals& originals,
               const std::function<void()>& tick) {
  const int copies = spec.ranks.value_or(1);
  Watched watched{Observation(copies)};
  Observation& observation = watched.observation;
  const Descriptor reserved = reserve_port();
  const int port = port_of(reserved);
  const std::int64_t spare_at_start = spare_memory();
  Variables overrides = originals.variables();
  overrides.insert(spec.variables.begin(), spec.variables.end());
  BuildProgress build(overrides);
  const Variables inherited = current_environment(std::move(overrides));
  std::deque<ProcessTree> trees;
  for (int copy = 0; copy < copies; ++copy) {
    try {
      trees.emplace_back(
          Process{spec.command, environment_for(spec, copy, port, folder, inherited), spec.folder},
          RankFiles(folder, copy).log);
      observation.copy_started(copy, trees.back().program());
    } catch (const CannotStart& error) {
      const std::string& program = spec.command.front();
      if (!program.ends_with(".py")) throw UsageError(error.what());
      throw UsageError(fmt::format("{}\n{} is a script and not a program: write `-- python {}`",
                                   error.what(), program, program));
    }
  }

  TraceReader reader(folder, observation);
  Clock::time_point start = Clock::now();
  Clock::time_point last_event = start;
  Clock::time_point last_progress = start;
  Clock::time_point state_since = start;
  RunState state = RunState::running;
  while (true) {
    throw_if_interrupted();
    if (const std::int64_t spare = spare_memory(); spare < memory_reserve(spare_at_start)) {
      observation.abandon(fmt::format(
          "the script was stopped before memory ran out: {} MiB were free at its start, and {} MiB "
          "at the end. It has a leak, or needs fewer ranks or a smaller model",
          spare_at_start >> 20, spare >> 20));
      break;
    }
    for (int copy = 0; copy < copies; ++copy) {
      if (observation.is_surplus(copy)) trees[copy].kill();
      if (const std::optional<int> status = trees[copy].take_status()) {
        observation.copy_ended(copy, *status, last_lines(RankFiles(folder, copy).log, kLogLines));
      }
    }
    const TraceReader::Progress progress = reader.read();
    const Clock::time_point now = Clock::now();
    if (progress.any_event) last_event = now;
    if (progress.any_work) last_progress = now;
    if (build.relay()) start = last_event = last_progress = state_since = now;
    if (!progress.is_behind) {
      if (const RunState next = observation.state(); std::exchange(state, next) != next) {
        state_since = now;
      }
      const std::optional<Seconds> limit = patience(state);
      const bool needs_quiet =
          state == RunState::stuck || state == RunState::unclear || state == RunState::deadlocked;
      const Clock::time_point since = needs_quiet ? std::max(state_since, last_event) : state_since;
      if (limit && now - since >= *limit) break;
    }
    if (spec.timeout ? now - start > *spec.timeout : now - last_progress > kLongestSilence) {
      if (state != RunState::running) break;
      watched.timed_out =
          spec.timeout ? fmt::format("was still running after {:g} s", spec.timeout->count())
                       : fmt::format("showed no progress for {:g} s", kLongestSilence.count());
      break;
    }
    tick();
    if (!progress.is_behind) wait_for_input({}, kPollPeriod);
  }
  watched.gpus.read_more(folder / kGpuReportsFile);
  if (const std::optional<std::string> why = find_unsupported(watched.gpus)) {
    observation.abandon(*why);
  }
  if (std::optional<std::string> why = originals.take_refusal())
    observation.abandon(*std::move(why));
  // A script that cannot print fails, through no fault of its own.
  if (const std::optional<std::string> full = find_full_disk(folder)) {
    const Judgement judgement = observation.judge(watched.timed_out, {});
    if (!judgement.findings.empty() || !judgement.gaps.empty()) observation.abandon(*full);
  }
  return watched;
}

}  // namespace rankcheck::watch
