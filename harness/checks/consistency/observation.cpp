#include "harness/checks/consistency/observation.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>

#include "harness/checks/liveness/crashes.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

constexpr int kMostRanks = 4096;

bool any_is(const World& world, Life life) {
  return std::ranges::count(world.ranks(), life, &RankState::life) > 0;
}

}  // namespace

void Observation::add(int process_number, const Json& event) {
  Process& process = processes_[process_number];
  const auto type = event.at("event").get<std::string>();
  if (type == "start") {
    if (const int format = event.at("format"); format != kWatchTraceFormat) {
      throw HarnessError(fmt::format("it is of format {}, not {}", format, kWatchTraceFormat));
    }
    process.pid = event.value("pid", 0);
    process.copy = std::clamp(event.at("copy").get<int>(), 0, static_cast<int>(copies_.size()) - 1);
    if (process.world == nullptr) process.rank = event.at("rank");
  } else if (type == "surplus") {
    copies_[process.copy].is_surplus = true;
  } else if (type == "unwatchable") {
    const Source source = event.value("source", Source());
    abandon(event.at("why").get<std::string>() + (source ? " (" + *source + ")" : ""));
  } else if (type == "alone") {
    trains_alone_ = true;
    has_written_ |= event.value("has_written", false);
  } else if (type == "data-parallel") {
    replicas_ = std::max(replicas_, event.at("devices").get<int>());
  } else if (type != "python") {
    if (type == "step") process.error.reset();
    process.has_finished |= type == "finish";
    if (type == "exit" || type == "error") process.error = read_event<Place>(event);
    if (type == "rank" && process.world == nullptr)
      seat(process, event.at("rank"), event.at("size"));
    if (type == "exit") return;
    if (process.world != nullptr) {
      process.world->add(process.rank, event);
    } else if (type == "file" || type == "training" || type == "model") {
      process.backlog.push_back(event);
    }
  }
}

void Observation::seat(Process& process, int rank, int size) {
  if (rank < 0 || rank >= size || size > kMostRanks) {
    throw HarnessError(fmt::format("it claims to be rank {} of {}", rank, size));
  }
  const auto has_room = [&](const World& world) {
    return std::ssize(world.ranks()) == size && world.ranks()[rank].life == Life::unseen;
  };
  const auto found = std::ranges::find_if(worlds_, has_room);
  process.world = found == worlds_.end() ? &worlds_.emplace_back(size) : &*found;
  process.rank = rank;
  for (const Json& event : std::exchange(process.backlog, {})) process.world->add(rank, event);
}

void Observation::process_gone(int process_number) {
  Process& process = processes_[process_number];
  process.is_gone = true;
  process.backlog = {};
  if (process.world != nullptr) {
    RankState& state = process.world->ranks()[process.rank];
    if (state.life == Life::running) {
      state.life = Life::died;
      state.died_late = failed_process_is_gone_ && !process.error;
    }
    failed_process_is_gone_ |= state.life == Life::died;
  }
  failed_process_is_gone_ |= process.error.has_value();
}

void Observation::copy_ended(int copy, int status, std::string log_tail) {
  copies_.at(copy).status = status;
  copies_[copy].log_tail = std::move(log_tail);
}

/// The earliest error in the copy, since a parent fails with its child; or else how it exited.
Place Observation::failure_of(int copy) const {
  std::optional<Place> first;
  for (const auto& [number, process] : processes_) {
    if (process.copy != copy || !process.error) continue;
    if (!first || process.error->time < first->time) first = process.error;
  }
  if (first) return *first;
  const std::string how = describe_status(copies_[copy].status.value_or(0));
  const std::string& tail = copies_[copy].log_tail;
  return {.message = tail.empty() ? how : how + "\n" + tail};
}

std::vector<RankState> Observation::states_of(const World& world) const {
  std::vector<RankState> states = world.ranks();
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    std::optional<Call> call = world.calls().open_transfer(rank);
    if (call && call->step == states[rank].step.value_or(0))
      states[rank].open_transfer = std::move(call);
  }
  const bool has_copy_per_rank =
      states.size() == copies_.size() && std::ranges::none_of(copies_, &Copy::is_surplus);
  for (const auto& [number, process] : processes_) {
    if (process.world != &world) continue;
    RankState& state = states[process.rank];
    const Copy& copy = copies_[process.copy];
    if (state.life != Life::finished && state.life != Life::died) continue;
    if (process.error && copy.status != 0) {
      state.life = Life::failed;
      state.failure = process.error;
    } else if (state.life == Life::died && copy.status != 0) {
      const bool is_known = has_copy_per_rank && copy.status;
      state.failure =
          is_known ? failure_of(process.copy) : Place{.message = "died without an error"};
    } else if (has_copy_per_rank && copy.has_failed() && WIFEXITED(*copy.status)) {
      state.life = Life::failed;
      state.failure = failure_of(process.copy);
    }
  }
  for (std::size_t rank = 0; has_copy_per_rank && rank < states.size(); ++rank) {
    if (states[rank].life != Life::unseen || !copies_[rank].status) continue;
    states[rank].life = copies_[rank].has_failed() ? Life::failed : Life::finished;
    if (copies_[rank].has_failed()) states[rank].failure = failure_of(static_cast<int>(rank));
  }
  return states;
}

bool Observation::was_stopped() const {
  return std::ranges::any_of(worlds_,
                             [](const World& each) { return any_is(each, Life::stopped); });
}

bool Observation::wants_launcher() const {
  return worlds_.empty() && copies_.front().has_failed() && failure_of(0).wants_launcher;
}

Outlook Observation::outlook() const {
  const auto is_done = [](const Copy& copy) { return copy.status || copy.is_surplus; };
  const auto is_live = [](const World& world) { return any_is(world, Life::running); };
  if (obstacle_ || trains_alone_) return Outlook::over;
  if (std::ranges::all_of(copies_, is_done) && std::ranges::none_of(worlds_, is_live)) {
    return Outlook::over;
  }
  bool has_failed = std::ranges::any_of(copies_, &Copy::has_failed) && !was_stopped();
  for (const World& world : worlds_) {
    const std::vector<RankState> states = states_of(world);
    const bool is_still = std::ranges::all_of(
        states, [](const RankState& each) { return each.has_ended() || each.is_waiting(); });
    if (any_is(world, Life::stopped) && is_still) return Outlook::stopping;
    if (is_deadlocked(states, world.calls())) {
      if (some_may_be_busy(states, world.calls())) return Outlook::unclear;
      // The exit status of a rank that is just leaving may yet show that it failed.
      const bool is_certain = all_wait_in_knots(states, world.calls()) &&
                              std::ranges::none_of(processes_, [](const auto& entry) {
                                return entry.second.has_finished && !entry.second.is_gone;
                              });
      return is_certain ? Outlook::deadlocked : Outlook::stuck;
    }
    const bool was_cut = any_is(world, Life::stopped);
    has_failed |= std::ranges::any_of(states, [&](const RankState& each) {
      return each.failure && !(was_cut && each.failure->communicating);
    });
  }
  return has_failed ? Outlook::doomed : Outlook::running;
}

/// A crash as the interpreter shuts down, after all its work, is not the script's.
bool Observation::died_in_teardown(int copy) const {
  const auto is_its_own = [&](const auto& entry) { return entry.second.pid == copies_[copy].pid; };
  // It has a second trace if it has trained twice, or has called `exec`.
  const auto last = std::find_if(processes_.rbegin(), processes_.rend(), is_its_own);
  return !worlds_.empty() && WIFSIGNALED(copies_[copy].status.value_or(0)) &&
         last != processes_.rend() && last->second.has_finished;
}

/// In a launcher, or in a rank that had yet to connect.
std::optional<Finding> Observation::failure_outside_ranks(
    const std::optional<std::string>& timed_out) const {
  std::vector<RankState> states(copies_.size());
  for (int copy = 0; copy < std::ssize(copies_); ++copy) {
    if (!copies_[copy].has_failed() || died_in_teardown(copy) || was_stopped()) continue;
    states[copy] = {.life = Life::failed, .failure = failure_of(copy)};
  }
  if (const std::optional<int> copy = first_to_fail(states, {})) {
    Finding finding = describe_crash(states, *copy);
    for (const auto& [number, process] : processes_) {
      const bool is_it = process.error && process.error->time == states[*copy].failure->time;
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
      const Life life = world.ranks()[rank].life;
      if (life == Life::unseen) {
        if (&world == main) return fmt::format("rank {} neither connected nor trained", rank);
      } else if (life != Life::finished && !was_stopped()) {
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
    const std::vector<RankState> states = states_of(world);
    // If a rank never came, those that waited for it fail, or are killed, for its reason.
    const bool lacks_rank = std::ranges::count(states, Life::unseen, &RankState::life) > 0;
    if (lacks_rank && world.steps() == 0 && failure_outside_ranks({})) continue;
    broke_off |= find_breakdown(states, world.calls(), timed_out).has_value();
    Judgement part = world.judge(states, timed_out, ignored);
    found.merge({part.findings, {part.judged.begin(), part.judged.end()}, {}});
    std::ranges::move(part.consequences, std::back_inserter(whole.consequences));
    whole.took_step |= world.steps() > 0;
    whole.gaps.insert(whole.gaps.end(), part.gaps.begin(), part.gaps.end());
    if (&world == main_world()) whole.exhibits.steps = std::move(part.exhibits.steps);
    if (part.exhibits.collectives) whole.exhibits.collectives = part.exhibits.collectives;
  }
  const std::optional<Finding> failure =
      broke_off ? std::nullopt : failure_outside_ranks(timed_out);
  if (failure) found.note(*failure);
  // A script that fails before its first step has not been tested, even if that is accepted.
  if (const std::optional<std::string> gap = find_gap();
      gap && (!whole.took_step || (!broke_off && !failure))) {
    whole.gaps.push_back(*gap);
  }
  whole.findings = std::move(found.all);
  whole.judged.assign(found.judged.begin(), found.judged.end());
  return whole;
} catch (const std::out_of_range&) {
  return {.findings = {},
          .judged = {},
          .gaps = {"a trace is damaged: an event refers to a parameter or a group that it lacks"}};
}

/// The largest that trained.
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
