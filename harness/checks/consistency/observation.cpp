#include "harness/checks/consistency/observation.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>

#include "harness/checks/consistency/causes.h"
#include "harness/checks/consistency/crashes.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

constexpr int kMostRanks = 4096;

bool any_is(const World& world, Phase phase) {
  return std::ranges::count(world.ranks(), phase, &RankState::phase) > 0;
}

/// How sure a deadlock is. A send, a receive or a rendezvous may merely be slow, and a rank on a
/// real GPU that has gone on from its unfinished transfer may be computing.
RunState kind_of_deadlock(const RankSnapshot& snapshot) {
  RunState state = RunState::deadlocked;
  for (const int rank : snapshot.deadlocked_ranks()) {
    const Collective* call = snapshot.pending_call(rank);
    if (call != nullptr && !call->is_transfer()) continue;
    const Location& stall = *snapshot.ranks[rank].stall;
    if (call != nullptr && stall.may_be_busy && call->source != stall.source)
      return RunState::unclear;
    state = RunState::stuck;
  }
  return state;
}

}  // namespace

void Observation::add(int process_number, const Event& event) {
  Process& process = processes_[process_number];
  const auto is = [&](Milestone milestone) {
    return std::holds_alternative<Milestone>(event) && std::get<Milestone>(event) == milestone;
  };
  if (const auto* start = std::get_if<Start>(&event)) {
    if (start->format != kWatchTraceFormat) {
      throw HarnessError(
          fmt::format("it is of format {}, not {}", start->format, kWatchTraceFormat));
    }
    process.pid = start->pid;
    process.copy = std::clamp(start->copy, 0, static_cast<int>(copies_.size()) - 1);
    if (process.world == nullptr) process.rank = start->rank;
  } else if (is(Milestone::surplus)) {
    copies_[process.copy].is_surplus = true;
  } else if (const auto* obstacle = std::get_if<Unwatchable>(&event)) {
    abandon(obstacle->why + (obstacle->source ? " (" + *obstacle->source + ")" : ""));
  } else if (const auto* alone = std::get_if<Alone>(&event)) {
    trains_alone_ = true;
    has_written_ |= alone->has_written;
  } else if (const auto* parallel = std::get_if<DataParallel>(&event)) {
    replicas_ = std::max(replicas_, parallel->devices);
  } else if (const auto* exit = std::get_if<Exit>(&event)) {
    process.error = *exit;
  } else if (!is(Milestone::python)) {
    if (std::holds_alternative<Step>(event)) process.error.reset();
    if (const auto* error = std::get_if<Error>(&event)) process.error = *error;
    process.has_finished |= is(Milestone::finish);
    const auto* claim = std::get_if<RankClaim>(&event);
    if (claim != nullptr && process.world == nullptr) seat(process, claim->rank, claim->size);
    if (process.world != nullptr) {
      process.world->add(process.rank, event);
    } else if (is(Milestone::training) || std::holds_alternative<FileAccess>(event) ||
               std::holds_alternative<Model>(event)) {
      process.backlog.push_back(event);
    }
  }
}

void Observation::seat(Process& process, int rank, int size) {
  if (rank < 0 || rank >= size || size > kMostRanks) {
    throw HarnessError(fmt::format("it claims to be rank {} of {}", rank, size));
  }
  const auto has_room = [&](const World& world) {
    return std::ssize(world.ranks()) == size && world.ranks()[rank].phase == Phase::unseen;
  };
  const auto found = std::ranges::find_if(worlds_, has_room);
  process.world = found == worlds_.end() ? &worlds_.emplace_back(size) : &*found;
  process.rank = rank;
  for (const Event& event : std::exchange(process.backlog, {})) process.world->add(rank, event);
}

void Observation::process_gone(int process_number) {
  Process& process = processes_[process_number];
  process.is_gone = true;
  process.backlog = {};
  if (process.world != nullptr) {
    RankState& state = process.world->ranks()[process.rank];
    if (state.phase == Phase::running) {
      state.phase = Phase::died;
      state.died_late = failed_process_is_gone_ && !process.error;
    }
    failed_process_is_gone_ |= state.phase == Phase::died;
  }
  failed_process_is_gone_ |= process.error.has_value();
}

void Observation::copy_ended(int copy, int status, std::string log_tail) {
  copies_.at(copy).status = status;
  copies_[copy].log_tail = std::move(log_tail);
}

/// The earliest error in the copy, since a parent fails with its child; or else how it exited.
Location Observation::failure_of(int copy) const {
  std::optional<Location> first;
  for (const auto& [number, process] : processes_) {
    if (process.copy != copy || !process.error) continue;
    if (!first || process.error->time < first->time) first = process.error;
  }
  if (first) return *first;
  const std::string how = describe_status(copies_[copy].status.value_or(0));
  const std::string& tail = copies_[copy].log_tail;
  return {.message = tail.empty() ? how : how + "\n" + tail};
}

RankSnapshot Observation::snapshot_of(const World& world) const {
  std::vector<RankState> states = world.ranks();
  const bool has_copy_per_rank =
      states.size() == copies_.size() && std::ranges::none_of(copies_, &Copy::is_surplus);
  for (const auto& [number, process] : processes_) {
    if (process.world != &world) continue;
    RankState& state = states[process.rank];
    const Copy& copy = copies_[process.copy];
    if (state.phase != Phase::finished && state.phase != Phase::died) continue;
    if (process.error && copy.status != 0) {
      state.phase = Phase::failed;
      state.failure = process.error;
    } else if (state.phase == Phase::died && copy.status != 0) {
      const bool is_known = has_copy_per_rank && copy.status;
      state.failure =
          is_known ? failure_of(process.copy) : Location{.message = "died without an error"};
    } else if (has_copy_per_rank && copy.has_failed() && WIFEXITED(*copy.status)) {
      state.phase = Phase::failed;
      state.failure = failure_of(process.copy);
    }
  }
  for (std::size_t rank = 0; has_copy_per_rank && rank < states.size(); ++rank) {
    if (states[rank].phase != Phase::unseen || !copies_[rank].status) continue;
    states[rank].phase = copies_[rank].has_failed() ? Phase::failed : Phase::finished;
    if (copies_[rank].has_failed()) states[rank].failure = failure_of(static_cast<int>(rank));
  }
  return {std::move(states), world.waits()};
}

bool Observation::was_stopped() const {
  return std::ranges::any_of(worlds_,
                             [](const World& each) { return any_is(each, Phase::stopped); });
}

bool Observation::wants_launcher() const {
  return worlds_.empty() && copies_.front().has_failed() && failure_of(0).wants_launcher;
}

RunState Observation::state() const {
  const auto is_done = [](const Copy& copy) { return copy.status || copy.is_surplus; };
  const auto is_live = [](const World& world) { return any_is(world, Phase::running); };
  if (obstacle_ || trains_alone_) return RunState::over;
  if (std::ranges::all_of(copies_, is_done) && std::ranges::none_of(worlds_, is_live)) {
    return RunState::over;
  }
  bool has_failed = std::ranges::any_of(copies_, &Copy::has_failed) && !was_stopped();
  for (const World& world : worlds_) {
    const RankSnapshot snapshot = snapshot_of(world);
    const bool was_cut = snapshot.has(Phase::stopped);
    if (was_cut && !snapshot.rank_at_work()) return RunState::stopping;
    if (snapshot.is_deadlocked()) {
      // The exit status of a rank that is just leaving may yet show that it failed.
      const bool one_is_leaving = std::ranges::any_of(processes_, [](const auto& entry) {
        return entry.second.has_finished && !entry.second.is_gone;
      });
      const RunState kind = kind_of_deadlock(snapshot);
      return kind == RunState::deadlocked && one_is_leaving ? RunState::stuck : kind;
    }
    has_failed |= std::ranges::any_of(snapshot.ranks, [&](const RankState& each) {
      return each.failure && !(was_cut && each.failure->communicating);
    });
  }
  return has_failed ? RunState::failing : RunState::running;
}

/// A crash as the interpreter shuts down, after all its work, is not the script's.
bool Observation::died_in_teardown(int copy) const {
  const auto is_its_own = [&](const auto& entry) { return entry.second.pid == copies_[copy].pid; };
  // It has a second trace if it has trained twice, or has called `exec`.
  const auto last = std::find_if(processes_.rbegin(), processes_.rend(), is_its_own);
  return !worlds_.empty() && WIFSIGNALED(copies_[copy].status.value_or(0)) &&
         last != processes_.rend() && last->second.has_finished;
}

/// This finds an error in a launcher, or in a rank that had yet to connect.
std::optional<Finding> Observation::failure_outside_ranks(
    const std::optional<std::string>& timed_out) const {
  std::vector<RankState> states(copies_.size());
  for (int copy = 0; copy < std::ssize(copies_); ++copy) {
    if (!copies_[copy].has_failed() || died_in_teardown(copy) || was_stopped()) continue;
    states[copy] = {.phase = Phase::failed, .failure = failure_of(copy)};
  }
  if (const std::vector<int> blamed = RankSnapshot(states, {}).ranks_to_blame(); !blamed.empty()) {
    const int copy = blamed.front();
    Finding finding = describe_crash(states, copy);
    for (const auto& [number, process] : processes_) {
      const bool is_it = process.error && process.error->time == states[copy].failure->time;
      if (is_it && copies_.size() == 1) finding.rank = process.rank;
    }
    return finding;
  }
  if (!timed_out) return std::nullopt;
  return Finding{.check = Check::completion,
                 .kind = "timeout",
                 .message = "the command " + *timed_out,
                 .likely = "it is stuck outside training, or it needs a longer --timeout"};
}

std::optional<std::string> Observation::find_gap() const {
  if (processes_.empty()) {
    return "no training step was seen: the probe loaded in no Python process. It needs PYTHONPATH "
           "to be kept, and Python to run without -E, -I or -S";
  }
  const World* main = main_world();
  if (main == nullptr || main->steps() == 0) {
    const int passes = main == nullptr ? 0 : main->passes();
    return passes == 0 ? "no training step was seen"
                       : fmt::format(
                             "no training step was seen: backward() ran {}, and no "
                             "torch.optim optimizer stepped",
                             count_of(passes, "time"));
  }
  if (main->updates() == 0) return "no training step was seen but those that the scaler skipped";
  for (const World& world : worlds_) {
    for (int rank = 0; world.steps() > 0 && rank < std::ssize(world.ranks()); ++rank) {
      const Phase phase = world.ranks()[rank].phase;
      if (phase == Phase::unseen) {
        if (&world == main) return fmt::format("rank {} neither connected nor trained", rank);
      } else if (phase != Phase::finished && !was_stopped()) {
        return fmt::format("rank {}'s trace is cut off", rank);
      }
    }
  }
  return std::nullopt;
}

Judgement Observation::judge(const std::optional<std::string>& timed_out,
                             const Ignored& ignored) const try {
  if (obstacle_) return {.findings = {}, .judged = {}, .gaps = {*obstacle_}};
  Judgement whole;
  Findings found;
  bool broke_off = false;
  for (const World& world : worlds_) {
    const RankSnapshot snapshot = snapshot_of(world);
    // If a rank never came, those that waited for it fail, or are killed, for its reason.
    if (snapshot.has(Phase::unseen) && world.steps() == 0 && failure_outside_ranks({})) continue;
    const std::optional<Breakdown> breakdown = world.breakdown(snapshot, timed_out);
    Findings own;
    if (breakdown) own.note(breakdown->finding);
    own.merge(world.findings(breakdown.has_value()));
    Judgement part = own.conclude(ignored);
    set_consequences_aside(part);
    for (Finding& finding : part.findings) found.note(std::move(finding));
    for (const Check check : part.judged) found.judge(check);
    // Whatever is ignored, a run that broke off is no pass.
    if (breakdown && is_ignored(breakdown->finding, ignored)) {
      whole.gaps.push_back("the run broke off: " + breakdown->finding.message);
    }
    std::ranges::move(part.gaps, std::back_inserter(whole.gaps));
    std::ranges::move(part.consequences, std::back_inserter(whole.consequences));
    whole.took_step |= world.steps() > 0;
    broke_off |= breakdown.has_value();
    if (&world == main_world()) whole.exhibits.steps = world.figures();
    if (breakdown && breakdown->lineup) whole.exhibits.collectives = breakdown->lineup;
  }
  const std::optional<Finding> failure =
      broke_off ? std::nullopt : failure_outside_ranks(timed_out);
  if (failure) found.note(*failure);
  // A script that fails before its first step has not been tested, even if that is accepted.
  if (const std::optional<std::string> gap = find_gap();
      gap && (!whole.took_step || (!broke_off && !failure))) {
    whole.gaps.push_back(*gap);
  }
  Judgement merged = found.conclude();
  whole.findings = std::move(merged.findings);
  whole.judged = std::move(merged.judged);
  return whole;
} catch (const std::out_of_range&) {
  return {.findings = {},
          .judged = {},
          .gaps = {"a trace is damaged: an event refers to a parameter or a group that it lacks"}};
}

std::optional<std::string> Observation::trouble(const std::optional<std::string>& timed_out) const {
  if (obstacle_) return obstacle_;
  std::optional<Finding> first;
  for (const World& world : worlds_) {
    const std::optional<Breakdown> breakdown = world.breakdown(snapshot_of(world), timed_out);
    if (breakdown && !first) first = breakdown->finding;
  }
  if (!first) first = failure_outside_ranks(timed_out);
  if (!first) return std::nullopt;
  return first->message + (first->source ? " (" + *first->source + ")" : "");
}

/// The largest world that trained.
const World* Observation::main_world() const {
  const auto weight = [](const World& each) {
    return std::pair(each.steps() > 0, each.ranks().size());
  };
  return worlds_.empty() ? nullptr : &*std::ranges::max_element(worlds_, {}, weight);
}

int Observation::ranks() const {
  if (strategy() == Strategy::dp) return replicas_;
  return static_cast<int>(worlds_.empty() ? copies_.size() : main_world()->ranks().size());
}

Strategy Observation::strategy() const {
  const std::size_t size = worlds_.empty() ? 1 : main_world()->ranks().size();
  if (size == 1 && replicas_ > 1) return Strategy::dp;
  return (worlds_.empty() ? copies_.size() : size) > 1 ? Strategy::ddp : Strategy::single;
}

std::string Observation::parallelism() const try {
  return strategy() == Strategy::ddp && !worlds_.empty() ? main_world()->parallelism() : "";
} catch (const std::out_of_range&) {
  return "";  // `judge` reports the damaged trace.
}

Precision Observation::precision() const {
  return worlds_.empty() ? Precision::fp32 : main_world()->traits().precision();
}

bool Observation::uses_gpus() const {
  return std::ranges::any_of(worlds_, [](const World& each) { return each.traits().uses_gpus(); });
}

}  // namespace rankcheck::watch
