#include "harness/checks/consistency/world.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "harness/checks/consistency/isolation.h"

namespace rankcheck::watch {
namespace {

constexpr std::size_t kMostFigures = 512;

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};

}  // namespace

World::World(int size)
    : ranks_(size),
      matcher_(size),
      sites_(size),
      dataflow_(size),
      step_matcher_(size),
      learning_(size) {
  for (int rank = 0; rank < size; ++rank) training_.push_back({StepChecks(rank)});
}

void World::add(int rank, const Event& event) {
  RankState& state = ranks_.at(rank);
  const int step = state.step.value_or(0);
  state.stall.reset();
  const Overloaded handlers{
      [&](const RankClaim& claim) {
        state.phase = Phase::running;
        state.connecting = claim.connecting;
      },
      [&](const Stall& stall) { state.stall = stall; },
      [&](const Error& error) {
        state.phase = Phase::failed;
        state.failure = error;
      },
      [&](const Model& model) { traits_.add(model); },
      [&](const Samples& samples) { step_matcher_.data().add(rank, step, samples); },
      [&](const Epoch& epoch) {
        step_matcher_.data().add(rank, step - std::clamp(epoch.steps_ago, 0, step), epoch);
      },
      [&](const FinalWeights& weights) { step_matcher_.add(rank, weights); },
      [&](const UnservedReport& report) {
        passes_ = std::max(passes_, report.passes);
        training_[rank].unserved = report.parameters;
      },
      [&](FileAccess access) {
        access.step = state.step;
        if (ranks_.size() > 1) files_.add(rank, std::move(access));
      },
      [&](const auto& other) {
        if constexpr (requires { this->on(rank, other); }) on(rank, other);
      }};
  std::visit(handlers, event);
}

void World::on(int rank, Milestone milestone) {
  RankState& state = ranks_[rank];
  if (milestone == Milestone::connected) {
    state.phase = Phase::running;
    state.connecting = false;
    has_process_group_ = true;
  } else if (milestone == Milestone::training) {
    state.step = state.step.value_or(0);
  } else if (milestone == Milestone::finish || milestone == Milestone::stop) {
    const bool ran_out = milestone == Milestone::finish;
    state.phase = ran_out ? Phase::finished : Phase::stopped;
    training_[rank].checks.add(training_[rank].unserved, ran_out);
  }
}

void World::on(int rank, Collective call) {
  for (const int member : call.members) {
    if (member >= 0 && member < std::ssize(ranks_)) continue;
    throw HarnessError(fmt::format("a group of its {} ranks has a rank {}", ranks_.size(), member));
  }
  // A scalar and a vector of one element are the same to a transport.
  for (auto* operands : {&call.inputs, &call.outputs}) {
    for (TensorData& operand : *operands) std::erase(operand.shape, 1);
  }
  RankState& state = ranks_[rank];
  call.steps_done = state.step.value_or(0);
  state.last_source = call.source;
  sites_[rank].insert(call.source);
  for (const CallsByRank& match : matcher_.add(rank, call)) {
    order_.add(match);
    for (const auto& [sender, sent] : match) {
      for (const auto& [receiver, received] : match)
        dataflow_.add(sender, sent, receiver, received);
    }
  }
  state.last_call = std::move(call);
}

void World::on(int rank, const Refusal& refusal) {
  std::optional<Collective>& call = ranks_[rank].last_call;
  if (call && refusal.unsent && !std::exchange(call->refused, true)) matcher_.retract(rank, *call);
}

void World::on(int rank, const Optimizer& optimizer) {
  training_[rank].optimizers[optimizer.optimizer] = std::make_shared<const Optimizer>(optimizer);
  step_matcher_.add(rank, optimizer);
  traits_.add(optimizer);
  // Its first step comes after the first epoch has begun, so only a later one starts afresh.
  if (ranks_[rank].step > 0) step_matcher_.data().restart(rank);
}

void World::on(int rank, Step step) {
  if (step.step < 0 || step.step == std::numeric_limits<int>::max() || step.all_passes < 0) {
    throw HarnessError("a step has an impossible count");
  }
  RankState& state = ranks_[rank];
  step.of = training_[rank].optimizers.at(step.optimizer);
  state.step = std::max(state.step.value_or(0), step.step + 1);
  state.last_source = step.source;
  state.last_call.reset();
  ++steps_;
  updates_ += step.skipped ? 0 : 1;
  if (step.of->parameters.empty()) throw HarnessError("a step has no parameters");
  if (rank == 0) add_figures(step);
  Training& training = training_[rank];
  training.checks.add(step);
  const auto shared = std::make_shared<const Step>(std::move(step));
  if (!shared->skipped && training.updates++ == 0) training.first_update = shared;
  learning_.add(rank, shared);
  dataflow_.add(rank, *shared);
  step_matcher_.add(rank, shared, dataflow_);
}

std::string World::parallelism() const {
  return traits_.parallelism(dataflow_, step_matcher_.conclude(dataflow_).has_shards);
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
                                                   !dataflow_.has_activations();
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

Findings World::findings(bool broke_off) const {
  Findings found;
  std::vector<std::shared_ptr<const Step>> first_updates;
  for (int rank = 0; rank < std::ssize(training_); ++rank) {
    found.merge(training_[rank].checks.findings());
    if (std::optional<Finding> finding = never_steps(rank)) found.note(*std::move(finding));
    first_updates.push_back(training_[rank].first_update);
  }
  const auto has_finished = [](const RankState& each) { return each.phase == Phase::finished; };
  found.merge(learning_.findings(/*ran_out=*/std::ranges::all_of(ranks_, has_finished)));
  const StepMatcher::Conclusions compared = step_matcher_.conclude(dataflow_);
  found.merge(compared.findings);
  // Ranks that were cut short may have been about to exchange their weights.
  if (has_process_group_ && !broke_off) {
    found.merge(check_isolation(first_updates, dataflow_, compared));
  }
  found.merge(order_.findings());
  found.merge(files_.findings());
  if (steps_ > 0) found.judge(Check::completion);
  if (traits_.uses_gpus()) found.judge(Check::placement);
  return found;
}

}  // namespace rankcheck::watch
