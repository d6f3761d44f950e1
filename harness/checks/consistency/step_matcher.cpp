#include "harness/checks/consistency/step_matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/support/has.h"

namespace rankcheck::watch {
namespace {

// Ranks that never wait for each other can be any number of steps apart.
constexpr std::size_t kMostHeldSteps = 256;

bool is_near(double value, double target) {
  constexpr double kRounding = 1e-3;
  return target != 0 && std::abs(value - target) <= kRounding * std::abs(target);
}

/// The gradients' total after the backward pass, in the units in which they are used.
double arrived_total(const Step& step) {
  const bool was_divided = step.unscaled && !step.fused_scale && !step.clip;
  return step.arrived.total.value_or(0) / (was_divided ? step.loss_scale.value_or(1) : 1);
}

}  // namespace

void StepMatcher::add(int rank, const Optimizer& optimizer) {
  for (const Parameter& parameter : optimizer.parameters) {
    for (const int partner : parameter.partners) {
      concluded_.declared_partners.emplace(rank, partner, has(parameter.data_partners, partner));
    }
  }
}

void StepMatcher::add(int rank, const std::shared_ptr<const Step>& step, const Dataflow& dataflow) {
  if (ranks_ == 1) return;
  OptimizerSteps& held = optimizers_[step->optimizer];
  const auto holders = [](const Row& row) { return row.size() - std::ranges::count(row, nullptr); };
  if (held.rows.size() >= kMostHeldSteps && !held.rows.contains(step->step)) {
    // The first steps say the most, so they are kept until some rank has been compared on them.
    if (holders(held.rows.begin()->second) < 2) return;
    held.rows.erase(held.rows.begin());
  }
  Row& row = held.rows.try_emplace(step->step, ranks_).first->second;
  row[rank] = step;
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer == rank || !row[peer]) continue;
    const auto [first, second] = std::minmax(rank, peer);
    compare(held, {first, second, row[first], row[second]}, dataflow);
  }
  if (holders(row) == row.size()) {
    check_mean(held, row, dataflow);
    held.rows.erase(held.rows.begin(), held.rows.upper_bound(step->step));
  }
}

void StepMatcher::add(int rank, const FinalWeights& weights) {
  OptimizerSteps& held = optimizers_[weights.optimizer];
  for (const auto& [peer, other] : held.final_weights) {
    const auto pair = held.pairs.find(std::minmax(rank, peer));
    if (pair != held.pairs.end()) pair->second.settle(weights, other);
  }
  held.final_weights.emplace(rank, weights);
}

void StepMatcher::compare(OptimizerSteps& held, const StepPair& steps, const Dataflow& dataflow) {
  const Ranks ranks{steps.first_rank, steps.second_rank};
  const auto [entry, is_new] = held.pairs.try_emplace(ranks, steps);
  ReplicaPair& pair = entry->second;
  if (is_new) check_devices(steps);
  if (!pair.continues(steps)) {
    concluded_.add(ranks, pair.conclude(dataflow));
    pair = ReplicaPair(steps);
  }
  pair.add(steps);
  data_.add(steps);
}

/// NCCL would refuse this, but Gloo does not.
void StepMatcher::check_devices(const StepPair& steps) {
  const Parameter& own = steps.second->parameter(0);
  const Parameter& other = steps.first->parameter(0);
  if (own.device == "cpu" || own.device != other.device || own.partners.empty()) return;
  if (!steps.first->of->has_spare_devices) return;
  concluded_.findings.note(
      {.check = Check::placement,
       .kind = "wrong-device",
       .rank = steps.second_rank,
       .step = steps.second->step,
       .tensor = own.name,
       .message =
           fmt::format("{} is on {}, as rank {}'s is", own.name, own.device, steps.first_rank),
       .likely = "call torch.cuda.set_device(local_rank) before making or moving any tensor",
       .source = steps.second->of->source});
}

/// Where each rank's loss is plainly a mean, the gradient that is due is the mean of theirs.
void StepMatcher::check_mean(OptimizerSteps& held, const Row& row, const Dataflow& dataflow) {
  const Step& first = *row.front();
  if (first.skipped) return;
  double sum = 0;
  bool applies = first.used.total && first.passes == 1 && !dataflow.has_activations();
  for (const auto& step : row) {
    sum += arrived_total(*step);
    applies = applies && step->reduction == "mean" && step->used.digest == first.used.digest;
  }
  const double world = ranks_;
  const bool summed = applies && is_near(*first.used.total, sum);
  const bool divided_twice = applies && is_near(*first.used.total, sum / world / world);
  held.misscaled_steps = summed || divided_twice ? held.misscaled_steps + 1 : 0;
  if (held.misscaled_steps != 2) return;
  const std::string& name = first.parameter(0).name;
  const double factor = summed ? world : 1 / world;
  concluded_.findings.note(
      {.check = Check::gradient,
       .kind = "scaled",
       .rank = 0,
       .step = first.step - 1,
       .tensor = name,
       .message = fmt::format("{}'s gradient is {:.2f} times the mean of the ranks'", name, factor),
       .likely = summed ? "the gradients are summed: divide them by the world size"
                        : "they are averaged already, and divided by the world size once more",
       .expected = 1,
       .observed = factor,
       .source = first.source});
}

void StepMatcher::Conclusions::add(Ranks ranks, const PairConclusion& pair) {
  findings.merge(pair.findings);
  if (pair.data_parallel) data_parallel.insert(ranks);
  if (pair.come_together) come_together.insert(ranks);
  has_shards |= pair.has_shards;
}

StepMatcher::Conclusions StepMatcher::conclude(const Dataflow& dataflow) const {
  Conclusions all = concluded_;
  for (const auto& [optimizer, held] : optimizers_) {
    for (const auto& [ranks, pair] : held.pairs) all.add(ranks, pair.conclude(dataflow));
  }
  all.findings.merge(data_.findings(
      [&](int first, int second) { return all.data_parallel.contains({first, second}); }));
  return all;
}

std::size_t StepMatcher::held_steps() const {
  std::size_t count = 0;
  for (const auto& [optimizer, held] : optimizers_) count += held.rows.size();
  return count;
}

}  // namespace rankcheck::watch
