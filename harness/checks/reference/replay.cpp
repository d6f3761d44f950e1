#include "harness/checks/reference/replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/reference/expected_gradient.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck {
namespace {

constexpr double kLargestHalf = 65504;

/// The samples that the job's epoch had used before this step of the launch.
std::set<std::int64_t> used_earlier(const Launch& launch, int index, const Launch* origin) {
  std::set<std::int64_t> used;
  const int position = (launch.steps_before() + index) % launch.job.steps_per_epoch();
  for (int step = index - position; step < index; ++step) {
    const Launch* const source = step >= 0 ? &launch : origin;
    const int own = step >= 0 ? step : launch.steps_before() + step;
    if (source == nullptr || own >= source->common_steps()) continue;
    for (const Trace& trace : source->traces) {
      std::ranges::copy(trace.steps[own].ids(), std::inserter(used, used.end()));
    }
  }
  return used;
}

/// The rows of `batch` whose samples are new. They join `used`.
WeightedBatch new_rows(const WeightedBatch& batch, std::set<std::int64_t>& used) {
  WeightedBatch kept;
  for (std::size_t row = 0; row < batch.ids.size(); ++row) {
    if (!used.insert(batch.ids[row]).second) continue;
    kept.ids.push_back(batch.ids[row]);
    for (const auto table : {&WeightedBatch::inputs, &WeightedBatch::dropout}) {
      const std::size_t width = (batch.*table).size() / batch.ids.size();
      std::ranges::copy(std::span(batch.*table).subspan(row * width, width),
                        std::back_inserter(kept.*table));
    }
  }
  return kept;
}

}  // namespace

Ids ids_of(const std::vector<Share>& shares) {
  Ids ids;
  for (const Share& share : shares) {
    for (const WeightedBatch& batch : share)
      ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
  }
  return ids;
}

WeightedBatch merged(const std::vector<Share>& shares) {
  WeightedBatch whole{ids_of(shares)};
  for (const Share& share : shares) {
    for (const WeightedBatch& batch : share) {
      whole.inputs.insert(whole.inputs.end(), batch.inputs.begin(), batch.inputs.end());
      whole.dropout.insert(whole.dropout.end(), batch.dropout.begin(), batch.dropout.end());
    }
  }
  return whole;
}

Replay::Replay(const Inputs& inputs, const Launch& launch, const Oracle& oracle,
               const Launch* origin)
    : launch_(launch), oracle_(oracle), target_counts_(target_counts(inputs)) {
  for (const auto& [name, weight] : inputs.weights) initial_weights_[name] = weight.values();
  if (launch.kind == LaunchKind::disrupted) return;
  for (int index = 0; index < launch.common_steps(); ++index) {
    std::optional<NamedValues> weights =
        common_weights(index, &ParameterStep::before, Buffers::of_rank_0);
    std::optional<std::vector<Share>> shares = shares_of(index);
    if (!weights || !shares) break;
    steps_.push_back({*std::move(weights), *shares, *shares, {}, {}});
  }

  // Each starts from the trainer's own weights, so none needs the one before it.
  oracle.for_each(static_cast<int>(steps_.size()), [&](int index) {
    StepReplay& step = steps_[index];
    step.exact = oracle.train(step.weights, {{merged(step.shares)}}, Arithmetic::exact);
    drop_frozen(index, step.exact.gradient);
    leave_out_masked_padding(index, origin);
    // At the edge of the range, the replay may overflow where the trainer just did not.
    double scale = launch.traces[0].steps[index].loss_scale.value_or(1);
    step.rounded = rounded_pass(step, scale);
    const auto skips = [&](const Trace& trace) { return trace.steps[index].skipped; };
    if (std::ranges::all_of(launch.traces, skips)) step.exact.gradient = step.rounded.gradient = {};
    while (!all_finite(step.rounded.gradient) && scale > 1) {
      scale /= 2;
      step.rounded = rounded_pass(step, scale);
    }
    if (ids_of(step.shares) != ids_of(step.as_called)) {
      step.rounded.losses = oracle.train(step.weights, step.as_called, Arithmetic::rounded).losses;
    }
    drop_frozen(index, step.rounded.gradient);
  });
  const auto is_finite = [](const StepReplay& step) {
    return all_finite(step.exact.gradient) && all_finite(step.rounded.gradient);
  };
  steps_.erase(std::ranges::find_if_not(steps_, is_finite), steps_.end());
}

std::optional<NamedValues> Replay::common_weights(int step, Side side, Buffers buffers) const {
  const Step& first = launch_.traces[0].steps[step];
  NamedValues weights = initial_weights_;  // For parameters that the optimizer does not hold.
  for (const ParameterStep* tensor : first.parameters_and_buffers()) {
    const ParameterStep& parameter = *tensor;
    const auto known = weights.find(parameter.name);
    if (known == weights.end() || std::ssize(known->second) != (parameter.*side).element_count()) {
      throw HarnessError(fmt::format("the optimizer holds {} {}, which the model does not have",
                                     parameter.name, (parameter.*side).description()));
    }
    const bool may_differ =
        buffers == Buffers::of_rank_0 &&
        std::ranges::count(first.buffers, parameter.name, &ParameterStep::name) > 0;
    for (const Trace& trace : launch_.traces) {
      const ParameterStep* replica = trace.steps[step].find(parameter.name);
      if (replica == nullptr) return std::nullopt;
      if (!may_differ && !same_bits(replica->*side, parameter.*side)) return std::nullopt;
    }
    known->second = (parameter.*side).values();
  }
  return all_finite(weights) ? std::optional(std::move(weights)) : std::nullopt;
}

std::optional<NamedValues> Replay::weights_after(int steps_done) const {
  if (steps_done > launch_.common_steps()) return std::nullopt;
  if (steps_done > 0) return common_weights(steps_done - 1, &ParameterStep::after);
  if (!launch_.resumes()) return initial_weights_;
  return launch_.common_steps() > 0 ? common_weights(0, &ParameterStep::before) : std::nullopt;
}

std::optional<std::vector<Share>> Replay::shares_of(int step) const {
  const auto is_known = [&](std::int64_t id) { return id >= 0 && id < std::ssize(target_counts_); };
  if (launch_.rank_out_of_line(step)) return std::nullopt;
  std::vector<Share> shares;
  for (const int rank : launch_.data_ranks()) {
    Share& share = shares.emplace_back();
    for (const Forward& batch : launch_.traces[rank].steps[step].micro_batches) {
      if (batch.ids.empty() || !std::ranges::all_of(batch.ids, is_known)) return std::nullopt;
      share.push_back({.ids = batch.ids,
                       .inputs = batch.inputs ? batch.inputs->values() : Values(),
                       .dropout = batch.dropout ? batch.dropout->values() : Values()});
    }
  }
  return weigh(shares) ? std::optional(std::move(shares)) : std::nullopt;
}

/// Returns false if they have no target.
bool Replay::weigh(std::vector<Share>& shares) const {
  const double total = target_count(ids_of(shares));
  for (Share& share : shares) {
    for (WeightedBatch& batch : share) {
      batch.weight = target_count(batch.ids) * static_cast<double>(shares.size()) / total;
    }
  }
  return total > 0;
}

// A trainer that pads a short step may train on the padding, or give it a weight of zero. Its
// gradient tells which.
void Replay::leave_out_masked_padding(int index, const Launch* origin) {
  if (!launch_.is_short_step(index) || launch_.job.model.batch_norm) return;
  StepReplay& step = steps_[index];
  std::set<std::int64_t> used = used_earlier(launch_, index, origin);
  std::vector<Share> unpadded;
  for (const Share& share : step.shares) {
    Share& kept = unpadded.emplace_back();
    for (const WeightedBatch& batch : share) kept.push_back(new_rows(batch, used));
    std::erase_if(kept, [](const WeightedBatch& batch) { return batch.ids.empty(); });
  }
  if (ids_of(unpadded) == ids_of(step.shares) || !weigh(unpadded)) return;

  NamedValues gradient = gradient_of(index, {merged(unpadded)});
  const NamedValues observed = consumed_gradient(launch_.traces[0].steps[index]);
  const NamedValues padded = clipped(step.exact.gradient, launch_.job);
  const NamedValues masked = clipped(gradient, launch_.job);
  const bool can_tell = distance(padded, masked) > unit_roundoff(Precision::fp32) * norm(padded);
  const auto miss = [&](NamedValues candidate) {  // A wrong factor on top must not decide it.
    multiply(candidate, fit_factor(observed, candidate));
    return distance(observed, candidate);
  };
  if (!can_tell || !(miss(masked) < miss(padded))) return;
  step.shares = std::move(unpadded);
  step.exact.gradient = std::move(gradient);
}

Pass Replay::rounded_pass(const StepReplay& step, double loss_scale) const {
  // Synchronised statistics tie the ranks' batches into one.
  std::vector<Share> scaled = step.shares;
  if (launch_.job.model.batch_norm) scaled = {{merged(step.shares)}};
  for (Share& share : scaled) {
    for (WeightedBatch& batch : share) batch.weight *= loss_scale;
  }
  Pass pass = oracle_.train(step.weights, scaled, Arithmetic::rounded);
  multiply(pass.gradient, 1 / loss_scale);
  return pass;
}

void Replay::drop_frozen(int step, NamedValues& gradient) const {
  const std::optional<int> freeze_step = launch_.job.model.freeze_step;
  if (!freeze_step || launch_.steps_before() + step < *freeze_step) return;
  std::erase_if(gradient, [](const auto& entry) { return is_freezable(entry.first); });
}

NamedValues Replay::gradient_of(int step, const Share& share) const {
  NamedValues gradient =
      oracle_.train(steps_.at(step).weights, {share}, Arithmetic::exact).gradient;
  drop_frozen(step, gradient);
  return gradient;
}

bool Replay::overflows(const StepReplay& step, double loss_scale) const {
  if (!all_finite(rounded_pass(step, loss_scale).gradient)) return true;
  const Job& job = launch_.job;
  if (job.strategy != Strategy::dp || job.precision != Precision::fp16_weights) return false;

  // Autograd adds the replicas' half gradients as they arrive, so any partial sum may occur. The
  // largest is that of all the terms of one sign.
  std::map<std::pair<std::string, bool>, Values> sums;
  for (const WeightedBatch& batch : step.shares.front()) {
    const Share alone = {{batch.ids, batch.weight * loss_scale, batch.inputs, batch.dropout}};
    for (const auto& [name, terms] :
         oracle_.train(step.weights, {alone}, Arithmetic::rounded).gradient) {
      for (const bool negative : {false, true}) {
        Values& sum = sums[{name, negative}];
        sum.resize(terms.size());
        for (std::size_t i = 0; i < terms.size(); ++i) {
          sum[i] += std::max(negative ? -terms[i] : terms[i], 0.0);
          if (sum[i] > kLargestHalf) return true;
        }
      }
    }
  }
  return false;
}

double Replay::target_count(const Ids& ids) const {
  double count = 0;
  for (const std::int64_t id : ids) count += target_counts_.at(id);
  return count;
}

double Replay::mean_loss(const Pass& pass, const Ids& ids) const {
  double sum = 0;
  for (const std::int64_t id : ids) sum += pass.losses.at(id);
  return sum / target_count(ids);
}

double Replay::loss_tolerance(const Pass& exact, const Pass& rounded, double loss) const {
  Values errors;
  for (const auto& [id, sum] : exact.losses) {
    errors.push_back((rounded.losses.at(id) - sum) / target_counts_.at(id));
  }
  // A small loss is a difference of logits, and keeps their absolute error: hence the 1. The sum
  // over the targets is taken in float32, whose error grows with their number.
  const double roundoff = unit_roundoff(launch_.job.precision) +
                          (unit_roundoff(Precision::fp32) * std::sqrt(errors.size()));
  return kMargin * (root_mean_square(errors) + (roundoff * (1 + std::abs(loss))));
}

}  // namespace rankcheck
