#include "harness/checks/consistency/world.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "harness/checks/consistency/causes.h"
#include "harness/checks/consistency/isolation.h"

namespace rankcheck::watch {
namespace {

constexpr std::size_t kMostFigures = 512;

std::string name(const Finding& finding) {
  return fmt::format("{}/{}", finding.check, finding.kind);
}

}  // namespace

World::World(int size) : ranks_(size), calls_(size), comparison_(size), learning_(size) {
  for (int rank = 0; rank < size; ++rank) training_.push_back({StepChecks(rank)});
}

void World::add(int rank, const Json& event) {
  RankState& state = ranks_.at(rank);
  Training& training = training_[rank];
  const auto type = event.at("event").get<std::string>();
  const int step = state.step.value_or(0);
  state.stall.reset();
  if (type == "step") {
    add_step(rank, read_event<Step>(event));
  } else if (type == "collective") {
    state.last_call = read_event<Call>(event);
    state.last_call->step = step;
    state.last_source = state.last_call->source;
    state.ends_in_call = true;
    calls_.add(rank, *state.last_call);
  } else if (type == "refused" && state.last_call) {
    const bool is_news = !std::exchange(state.last_call->refused, true);
    if (is_news && event.value("unsent", true)) calls_.retract(rank, *state.last_call);
  } else if (type == "stall") {
    state.stall = read_event<Place>(event);
  } else if (type == "rank" || type == "connected") {
    state.life = Life::running;
    state.connecting = event.value("connecting", false);
    has_process_group_ |= type == "connected";
  } else if (type == "model") {
    traits_.add(read_event<Model>(event));
  } else if (type == "training") {
    state.step = step;
  } else if (type == "optimizer") {
    const auto optimizer = std::make_shared<const Optimizer>(read_event<Optimizer>(event));
    training.optimizers[optimizer->optimizer] = optimizer;
    comparison_.add(rank, *optimizer);
    traits_.add(*optimizer);
    // Its first step comes after the first epoch has begun, so only a later one starts afresh.
    if (step > 0) comparison_.data().restart(rank);
  } else if (type == "samples") {
    comparison_.data().add_samples(rank, step, event.at("rows").get<std::vector<Digest>>(),
                                   event.at("source").get<Source>());
  } else if (type == "epoch") {
    comparison_.data().add(rank, step - std::clamp(event.value("steps_ago", 0), 0, step),
                           read_event<Epoch>(event));
  } else if (type == "file") {
    auto access = read_event<FileAccess>(event);
    access.step = state.step;
    if (ranks_.size() > 1) files_.add(rank, std::move(access));
  } else if (type == "weights") {
    comparison_.add(rank, read_event<FinalWeights>(event));
  } else if (type == "unserved") {
    passes_ = std::max(passes_, event.at("passes").get<int>());
    training.unserved.clear();
    for (const Json& each : event.at("parameters")) {
      training.unserved.push_back(read_event<Unserved>(each));
    }
  } else if (type == "finish" || type == "stop") {
    state.life = type == "stop" ? Life::stopped : Life::finished;
    training.checks.add(training.unserved, /*ran_out=*/type == "finish");
  } else if (type == "error") {
    state.life = Life::failed;
    state.failure = read_event<Place>(event);
  } else if (type != "resumed") {
    throw HarnessError(fmt::format("unexpected event \"{}\"", type));
  }
}

void World::add_step(int rank, Step step) {
  if (step.step < 0 || step.step == std::numeric_limits<int>::max() || step.all_passes < 0) {
    throw HarnessError("a step has an impossible count");
  }
  RankState& state = ranks_[rank];
  step.of = training_[rank].optimizers.at(step.optimizer);
  state.step = std::max(state.step.value_or(0), step.step + 1);
  state.last_source = step.source;
  state.ends_in_call = false;
  ++steps_;
  updates_ += step.skipped ? 0 : 1;
  if (step.of->parameters.empty()) throw HarnessError("a step has no parameters");
  if (rank == 0) add_figures(step);
  Training& training = training_[rank];
  training.checks.add(step);
  const auto shared = std::make_shared<const Step>(std::move(step));
  if (!shared->skipped && training.updates++ == 0) training.first_update = shared;
  learning_.add(rank, shared);
  calls_.ties().add(rank, *shared);
  comparison_.add(rank, shared, calls_.ties());
}

std::string World::parallelism() const {
  return traits_.parallelism(calls_.ties(), comparison_.conclude(calls_.ties()).has_shards);
}

/// A rank without any step is in no pair of steps. It is sound if a peer sends it the weights.
std::optional<Finding> World::never_steps(int rank) const {
  if (ranks_[rank].step.value_or(0) > 0) return std::nullopt;
  for (int peer = 0; peer < std::ssize(training_); ++peer) {
    if (training_[peer].updates < 2) continue;
    const Step& step = *training_[peer].first_update;
    for (const Unserved& own : training_[rank].unserved) {
      const auto other = std::ranges::find(step.of->parameters, own.name, &Parameter::name);
      if (other == step.of->parameters.end() || own.changed || own.passes <= step.all_passes)
        continue;
      const bool is_shared = other->replicas ? std::ranges::count(other->partners, rank) > 0
                                             : own.optimizer && own.optimizer == step.of->source &&
                                                   !calls_.ties().has_activations();
      if (!is_shared) continue;
      return Finding{
          .check = Check::update,
          .kind = "partial-skip",
          .rank = rank,
          .step = step.step,
          .tensor = own.name,
          .message = fmt::format("takes none of the steps that rank {} takes, so {} differs", peer,
                                 own.name),
          .likely = "call optimizer.step() on every rank",
          .source = step.source};
    }
  }
  return std::nullopt;
}

void World::add_figures(const Step& step) {
  if (figures_.size() == kMostFigures) {
    figure_stride_ *= 2;
    std::erase_if(figures_, [&](const StepFigures& each) { return each.step % figure_stride_; });
  }
  if (step.step % figure_stride_ != 0 || (!figures_.empty() && step.step <= figures_.back().step)) {
    return;
  }
  figures_.push_back({.step = step.step,
                      .skipped = step.skipped,
                      .loss = step.passes > 0 ? step.loss : std::nullopt});
}

Findings World::judge_training(bool broke_off) const {
  Findings found;
  std::vector<std::shared_ptr<const Step>> first_updates;
  for (int rank = 0; rank < std::ssize(training_); ++rank) {
    found.merge(training_[rank].checks.findings());
    if (std::optional<Finding> finding = never_steps(rank)) found.note(*std::move(finding));
    first_updates.push_back(training_[rank].first_update);
  }
  const auto has_finished = [](const RankState& each) { return each.life == Life::finished; };
  found.merge(learning_.findings(/*ran_out=*/std::ranges::all_of(ranks_, has_finished)));
  const Comparison::Conclusions compared = comparison_.conclude(calls_.ties());
  found.merge(compared.findings);
  // Ranks that were cut short may have been about to exchange their weights.
  if (has_process_group_ && !broke_off) {
    found.merge(check_isolation(first_updates, calls_.ties(), compared));
  }
  return found;
}

Judgement World::judge(std::span<const RankState> ranks,
                       const std::optional<std::string>& timed_out, const Ignored& ignored) const {
  Judgement judgement;
  Findings found;
  const std::optional<Breakdown> breakdown = find_breakdown(ranks, calls_, timed_out);
  if (breakdown) {
    found.note(breakdown->finding);
    judgement.exhibits.collectives = breakdown->lineup;
  }
  found.merge(judge_training(breakdown.has_value()));
  found.merge(calls_.findings());
  found.merge(files_.findings());
  if (steps_ > 0) found.judged.insert(Check::completion);
  if (traits_.uses_gpus()) found.judged.insert(Check::placement);

  const auto is_ignored = [&](Check check) {
    return ignored.contains(std::string(name_of(check)));
  };
  std::erase_if(found.judged, is_ignored);
  std::erase_if(found.all, [&](const Finding& each) {
    return is_ignored(each.check) || ignored.contains(name(each));
  });
  // Whatever is ignored, a run that broke off is no pass.
  if (breakdown && std::ranges::count(found.all, name(breakdown->finding), name) == 0) {
    judgement.gaps.push_back("the run broke off: " + breakdown->finding.message);
  }
  for (const auto& [check, why] : found.gaps) {
    if (!is_ignored(check)) judgement.gaps.push_back(why);
  }
  judgement.findings = std::move(found.all);
  set_consequences_aside(judgement);
  judgement.judged.assign(found.judged.begin(), found.judged.end());
  judgement.exhibits.steps = figures_;
  return judgement;
}

}  // namespace rankcheck::watch
