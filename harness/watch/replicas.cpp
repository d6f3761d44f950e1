#include "harness/watch/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <tuple>

#include "harness/support/has.h"

namespace rankcheck::watch {
namespace {

bool differs(const StepPair& steps, std::vector<Digest> Step::* digests, std::size_t index) {
  const std::vector<Digest>& first = (*steps.first).*digests;
  const std::vector<Digest>& second = (*steps.second).*digests;
  return index < first.size() && index < second.size() && first[index] != second[index];
}

Finding at(const StepPair& steps, Check check, std::string kind) {
  return {.check = check,
          .kind = std::move(kind),
          .rank = steps.second_rank,
          .step = steps.second->step,
          .source = steps.second->source};
}

Finding rate_finding(const StepPair& steps, const Parameter& parameter) {
  Finding finding = at(steps, Check::replicas, "learning-rate");
  finding.tensor = parameter.name;
  finding.expected = steps.first->rates.at(parameter.group);
  finding.observed = steps.second->rates.at(parameter.group);
  finding.message =
      fmt::format("{}'s learning rate is {:g}, but on rank {} it is {:g}", parameter.name,
                  *finding.observed, steps.first_rank, *finding.expected);
  finding.likely =
      "step the scheduler on every rank, and give it only metrics that are reduced over the ranks";
  return finding;
}

Finding scaler_finding(const StepPair& steps) {
  if (steps.first->scaler_scale == steps.second->scaler_scale) {
    Finding finding = at(steps, Check::update, "partial-skip");
    const bool first_skips = steps.first->skipped;
    finding.rank = first_skips ? steps.first_rank : steps.second_rank;
    finding.message = fmt::format("the scaler skips a step that rank {} takes",
                                  first_skips ? steps.second_rank : steps.first_rank);
    finding.detail = "from here on, the loss scales and the weights differ";
    finding.likely =
        "synchronise the gradients before scaler.unscale_() and scaler.step(), so that every rank "
        "sees the overflow";
    return finding;
  }
  Finding finding = at(steps, Check::replicas, "loss-scale");
  finding.expected = steps.first->scaler_scale.value_or(1);
  finding.observed = steps.second->scaler_scale.value_or(1);
  finding.message = fmt::format("the loss scale is {:g}, but on rank {} it is {:g}",
                                *finding.observed, steps.first_rank, *finding.expected);
  finding.likely = "create, restore and update the GradScaler alike on every rank";
  return finding;
}

}  // namespace

ReplicaPair::ReplicaPair(const StepPair& steps) : start_(steps), last_(steps) {
  const std::vector<Parameter>& first = steps.first->of->parameters;
  const std::vector<Parameter>& second = steps.second->of->parameters;
  if (first.size() != second.size() || steps.first->rates.size() != steps.second->rates.size()) {
    return;
  }
  rate_splits_.resize(steps.first->rates.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    Track& track = tracks_.emplace_back();
    track.comparable = first[i].name == second[i].name && first[i].shape == second[i].shape;
    track.started_equal = track.comparable && !differs(steps, &Step::before, i);
    started_alike_ = started_alike_ && (track.started_equal || first[i].replicas);
    claims_data_parallel_ |= first[i].data_parallel && has(first[i].partners, steps.second_rank);
  }
}

void ReplicaPair::add(const StepPair& steps, bool has_subgroups) {
  const Step& first = *steps.first;
  const Step& second = *steps.second;
  if (first.joined || second.joined) return;
  last_ = steps;
  has_subgroups_ = has_subgroups;
  claims_data_parallel_ |= first.split_data && second.split_data;
  model_parallel_ = first.model_parallel || second.model_parallel;
  for (std::size_t group = 0; group < rate_splits_.size(); ++group) {
    if (!rate_splits_[group] && first.rates.at(group) != second.rates.at(group)) {
      rate_splits_[group] = steps;
    }
  }
  if (!scaler_split_ &&
      (first.scaler_scale != second.scaler_scale || first.skipped != second.skipped)) {
    scaler_split_ = steps;
  }
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    Track& track = tracks_[i];
    const bool apart_before = differs(steps, &Step::before, i);
    const bool apart_after = differs(steps, &Step::after, i);
    track.trained |= first.gradients.at(i) != 0 && second.gradients.at(i) != 0;
    track.gradients_met |= first.gradients.at(i) != 0 && !differs(steps, &Step::gradients, i) &&
                           first.bad_gradients.empty();
    // NaNs are all alike, and a checkpoint only covers up that the ranks had parted.
    track.healed |= track.apart && !(apart_before && apart_after) && first.bad_weights.empty() &&
                    second.bad_weights.empty() && first.bad_gradients.empty() && !first.reloaded &&
                    !second.reloaded;
    track.apart = apart_after;
    if (!track.split && (apart_after || differs(steps, &Step::whole, i))) track.split = steps;
  }
}

void ReplicaPair::settle(const FinalWeights& first, const FinalWeights& second) {
  if (first.reloaded || second.reloaded) return;
  if (first.digests.size() != tracks_.size() || second.digests.size() != tracks_.size()) return;
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    const Digest digest = first.digests[i];
    // A copy of one rank's weights throws the other's training away.
    const bool is_new = digest != last_.first->after.at(i) && digest != last_.second->after.at(i);
    tracks_[i].healed |= tracks_[i].apart && digest != 0 && digest == second.digests[i] && is_new;
  }
}

bool ReplicaPair::is_replicated(std::size_t index) const {
  const Track& track = tracks_[index];
  const Parameter& parameter = start_.first->parameter(index);
  if (!track.comparable) return false;
  if (parameter.replicas) return has(*parameter.replicas, start_.second_rank);
  // Under tensor parallelism, the ranks' own biases of one sum get the same gradient too.
  if (track.gradients_met) return track.started_equal || !model_parallel_;
  // Nothing says that these two ranks belong together; a sweep gives each a rate of its own.
  if (has_subgroups_ || start_.first->rates != start_.second->rates) return false;
  // Shards may all start alike, and constant ones do. Random values that are equal amid others
  // that are not have been made so.
  return model_parallel_ ? track.started_equal && parameter.varied && !started_alike_
                         : started_alike_ || (claims_data_parallel_ && track.trained);
}

bool ReplicaPair::is_partner(std::size_t index) const {
  return is_replicated(index) || has(start_.first->parameter(index).partners, start_.second_rank);
}

bool ReplicaPair::is_coupled() const {
  return std::ranges::any_of(std::views::iota(std::size_t{0}, tracks_.size()),
                             [&](std::size_t i) { return is_partner(i); });
}

bool ReplicaPair::is_data_parallel() const {
  bool declared = false;
  for (const Parameter& parameter : start_.first->of->parameters) {
    if (parameter.data_parallel && has(parameter.partners, start_.second_rank)) return true;
    declared = declared || parameter.replicas;
  }
  return !declared && !model_parallel_ && !has_subgroups_ && is_coupled();
}

Finding ReplicaPair::explain(std::size_t index) const {
  const StepPair& steps = *tracks_[index].split;
  const Parameter& parameter = steps.second->parameter(index);
  const std::string other = fmt::format("rank {}'s", steps.first_rank);
  Finding finding = at(steps, Check::replicas, "weights");
  finding.tensor = parameter.name;
  if (!tracks_[index].started_equal && !parameter.replicas && !tracks_[index].gradients_met) {
    finding.check = Check::gradient;
    finding.kind = "unsynchronized";
    finding.message = fmt::format("{}'s gradient is never {}, so each rank trains its own",
                                  parameter.name, other);
    finding.detail = "the weights start different too";
    finding.likely = "put it inside DistributedDataParallel, which also broadcasts the weights";
    if (steps.second->backward) finding.source = steps.second->backward;
  } else if (!tracks_[index].started_equal) {
    finding.message = fmt::format("{} differs from {} before the step", parameter.name, other);
    finding.likely =
        parameter.replicas
            ? "load or initialise the weights before wrapping the model, or on all ranks"
            : "broadcast the initial weights from rank 0, or seed all ranks alike";
  } else if (differs(steps, &Step::before, index)) {
    finding.message =
        fmt::format("{} has come to differ from {} since the last step", parameter.name, other);
    finding.likely = "whatever loads or edits the weights must do the same on every rank";
  } else if (steps.first->all_passes - start_.first->all_passes !=
             steps.second->all_passes - start_.second->all_passes) {
    finding.check = Check::update;
    finding.kind = "partial-skip";
    const bool first_skips = steps.first->all_passes > steps.second->all_passes;
    finding.rank = first_skips ? steps.first_rank : steps.second_rank;
    finding.message =
        fmt::format("leaves out a step that rank {} takes, so {} differs",
                    first_skips ? steps.second_rank : steps.first_rank, parameter.name);
    finding.likely = "all-reduce the decision to skip a step, so that the ranks take it together";
  } else if (differs(steps, &Step::gradients, index)) {
    finding.check = Check::gradient;
    finding.kind = "unsynchronized";
    finding.message =
        fmt::format("{}'s gradient is not {}, so the replicas drift apart", parameter.name, other);
    if (steps.first->arrived.digest == steps.second->arrived.digest) {
      finding.likely =
          "the gradients are equal after backward(): clip or edit them alike everywhere";
    } else {
      if (steps.second->backward) finding.source = steps.second->backward;
      finding.likely = parameter.replicas
                           ? "call the DDP wrapper and not its .module, and leave no_sync() before "
                             "a step's last forward pass"
                           : "put it inside DistributedDataParallel, or all-reduce its gradient "
                             "before the step";
    }
  } else if (parameter.state != steps.first->parameter(index).state) {
    finding.kind = "optimizer-state";
    finding.message = fmt::format("{}'s optimizer state is not {}", parameter.name, other);
    finding.likely = "load the optimizer's state on every rank";
  } else {
    finding.message = fmt::format("{} differs from {} after the step", parameter.name, other);
    finding.detail = "the weights before it, the gradient and the learning rate look the same";
    finding.likely = "the optimizer's settings or state differ between the ranks";
  }
  return finding;
}

std::optional<Finding> ReplicaPair::weights_finding() const {
  std::optional<std::size_t> witness;
  // Of those that part first, one with a cause to show.
  const auto order = [&](std::size_t i) {
    const StepPair& steps = *tracks_[i].split;
    return std::tuple(steps.first->step, !differs(steps, &Step::before, i),
                      !differs(steps, &Step::gradients, i));
  };
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    if (!tracks_[i].split || tracks_[i].healed || !is_replicated(i)) continue;
    if (!witness || order(i) < order(*witness)) witness = i;
  }
  return witness ? std::optional(explain(*witness)) : std::nullopt;
}

std::optional<Finding> ReplicaPair::finding() const {
  std::optional<Finding> first = weights_finding();
  const bool averages = !first && std::ranges::any_of(tracks_, &Track::healed);
  // At the same step, these are the cause and the weights the effect.
  const auto consider = [&](Finding finding) {
    if (!first || finding.step <= first->step) first = std::move(finding);
  };
  for (std::size_t i = tracks_.size(); i-- > 0;) {
    const Parameter& parameter = start_.second->parameter(i);
    const std::optional<StepPair>& split = rate_splits_.at(parameter.group);
    if (split && is_partner(i)) consider(rate_finding(*split, parameter));
  }
  if (scaler_split_ && is_coupled() && !averages) consider(scaler_finding(*scaler_split_));
  return first;
}

}  // namespace rankcheck::watch
