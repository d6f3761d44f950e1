#include "harness/checks/consistency/replicas.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/consistency/counterparts.h"
#include "harness/checks/consistency/pair_findings.h"

namespace rankcheck::watch {
namespace {

bool differ(const std::vector<Digest>& first, std::size_t i, const std::vector<Digest>& second,
            std::size_t j) {
  return i < first.size() && j < second.size() && first[i] != second[j];
}

bool model_differs(const StepPair& steps, std::size_t index) {
  return differ(steps.first->model_weights, index, steps.second->model_weights, index);
}

}  // namespace

bool ReplicaPair::ParameterPair::differs(const StepPair& steps,
                                         std::vector<Digest> Step::* digests) const {
  return differ((*steps.first).*digests, first, (*steps.second).*digests, *second);
}

void ReplicaPair::ParameterPair::add(const StepPair& steps, const StepPair& last) {
  const Step& one = *steps.first;
  const Step& other = *steps.second;
  if (!rate_split && one.rate_of(first) != other.rate_of(*second)) rate_split = steps;
  history.trained |= one.gradients.at(first) != 0 && other.gradients.at(*second) != 0;
  history.gradients_matched |= one.gradients.at(first) != 0 && !differs(steps, &Step::gradients) &&
                               one.bad_gradients.empty();
  if (first < one.gradient_exchanges.size()) gradient_exchanges |= one.gradient_exchanges[first];

  const bool apart_before = differs(steps, &Step::before);
  const bool apart_after = differs(steps, &Step::after);
  // NaNs are all alike, and a checkpoint only covers up that the ranks had parted.
  const bool has_met = apart && !(apart_before && apart_after) && one.bad_weights.empty() &&
                       other.bad_weights.empty() && one.bad_gradients.empty() && !one.reloaded &&
                       !other.reloaded;
  if (has_met && !apart_before && one.before.at(first) == last.first->after.at(first)) {
    copied_from.insert(steps.first_rank);
  } else if (has_met && !apart_before && one.before.at(first) == last.second->after.at(*second)) {
    copied_from.insert(steps.second_rank);
  } else if (has_met) {
    history.rejoined = true;
  }
  apart = apart_after;
  if (!split && (apart || differs(steps, &Step::whole))) split = {steps, !apart};
}

ReplicaPair::ReplicaPair(const StepPair& steps) : start_(steps), last_(steps) {
  for (const std::optional<std::size_t> second : find_counterparts(*steps.first, *steps.second)) {
    ParameterPair pair{.first = parameters_.size(), .second = second};
    if (second) {
      pair.history.comparable =
          steps.first->parameter(pair.first).name == steps.second->parameter(*second).name;
      pair.history.started_equal = !pair.differs(steps, &Step::before);
    }
    parameters_.push_back(std::move(pair));
  }
}

void ReplicaPair::add(const StepPair& steps) {
  const Step& first = *steps.first;
  const Step& second = *steps.second;
  if (first.joined || second.joined) return;
  splits_data_ |= first.split_data && second.split_data;
  batches_differ_ |= first.batch != second.batch;
  batches_are_same_ &= first.batch != 0 && first.batch == second.batch;
  if (!scaler_split_ &&
      (first.scaler_scale != second.scaler_scale || first.skipped != second.skipped)) {
    scaler_split_ = steps;
  }
  for (std::size_t i = 0; i < first.of->model_parameters.size(); ++i) {
    if (!model_differs(steps, i) || model_differs(start_, i)) {
      model_splits_.erase(i);
    } else {
      model_splits_.try_emplace(i, steps);
    }
  }
  for (ParameterPair& pair : parameters_) {
    if (pair.second) pair.add(steps, last_);
  }
  last_ = steps;
}

void ReplicaPair::settle(const FinalWeights& first, const FinalWeights& second) {
  if (first.reloaded || second.reloaded) return;
  if (first.digests.size() != parameters_.size() ||
      second.digests.size() != start_.second->of->parameters.size()) {
    return;
  }
  for (ParameterPair& pair : parameters_) {
    const Digest digest = first.digests[pair.first];
    if (!pair.second || digest == 0 || digest != second.digests[*pair.second]) continue;
    // A copy of one rank's weights throws the other's training away.
    const bool is_new = digest != last_.first->after.at(pair.first) &&
                        digest != last_.second->after.at(*pair.second);
    pair.history.rejoined |= pair.apart && is_new;
    // One rank may change its weights once training is over, to export them. These are as the last
    // step left them, as far as their samples show.
    if (!pair.split && !is_new && differ(first.whole, pair.first, second.whole, *pair.second)) {
      pair.split = {last_, true};
    }
  }
}

std::vector<ParameterHistory> ReplicaPair::histories(const Dataflow& dataflow,
                                                     const PairFlow& flow) const {
  const ExchangeSet reductions = dataflow.reductions_of(start_.first_rank);
  std::vector<ParameterHistory> all;
  for (const ParameterPair& pair : parameters_) {
    ParameterHistory& history = all.emplace_back(pair.history);
    if (!pair.second) continue;
    const Parameter& one = start_.first->parameter(pair.first);
    const Parameter& other = start_.second->parameter(*pair.second);
    history.seems_tied =
        one.first_use.looks_up != other.first_use.looks_up ||
        (one.exchanges & dataflow.exchanges_between(start_.second_rank, start_.first_rank)) != 0 ||
        (other.exchanges & dataflow.exchanges_between(start_.first_rank, start_.second_rank)) != 0;
    history.gradient_received = (pair.gradient_exchanges & reductions) != 0;
    history.overwritten = !pair.copied_from.empty();
    // Copying one rank's weights is sound if the other rank's gradients have gone into them.
    const bool shares_work = history.gradients_matched || flow.has(Traffic::gradients);
    history.rejoined |= pair.copied_from.size() > 1 || (history.overwritten && shares_work);
  }
  return all;
}

Finding ReplicaPair::explain(const ParameterPair& pair, const PairFlow& flow) const {
  const StepPair& steps = pair.split->steps;
  const ParameterHistory& history = pair.history;
  const Parameter& parameter = steps.second->parameter(*pair.second);
  // The sample of an embedding's gradient may well be zeros on both ranks.
  const bool is_never_reduced = pair.split->is_outside_sample && !parameter.replicas &&
                                !history.gradients_matched && pair.gradient_exchanges == 0;
  const std::string other = fmt::format("rank {}'s", steps.first_rank);
  Finding finding = finding_at(steps, Check::replicas, "weights");
  finding.tensor = parameter.name;
  if (!history.started_equal && !parameter.replicas && !history.gradients_matched) {
    finding.check = Check::gradient;
    finding.kind = "unsynchronized";
    finding.message = fmt::format("{}'s gradient is never {}, so each rank trains its own",
                                  parameter.name, other);
    finding.detail = "the weights start different too";
    finding.likely = "put it inside DistributedDataParallel, which also broadcasts the weights";
    if (steps.second->backward) finding.source = steps.second->backward;
  } else if (!history.started_equal) {
    finding.message = fmt::format("{} differs from {} before the step", parameter.name, other);
    finding.likely =
        parameter.replicas
            ? "load or initialise the weights before wrapping the model, or on all ranks"
            : "broadcast the initial weights from rank 0, or seed all ranks alike";
  } else if (pair.differs(steps, &Step::before)) {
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
  } else if (pair.differs(steps, &Step::gradients) || is_never_reduced) {
    finding.check = Check::gradient;
    finding.kind = "unsynchronized";
    finding.message =
        fmt::format("{}'s gradient is not {}, so the replicas drift apart", parameter.name, other);
    if (steps.first->arrived.digest == steps.second->arrived.digest && !is_never_reduced) {
      finding.likely =
          "the gradients are equal after backward(): clip or edit them alike everywhere";
    } else {
      if (steps.second->backward) finding.source = steps.second->backward;
      finding.likely = advice_on_reduction(parameter, flow);
    }
  } else if (pair.split->is_outside_sample) {
    finding.message = fmt::format("a part of {} has come to differ from {}", parameter.name, other);
    finding.detail = "it shows only in the whole tensor, so it may have done so at an earlier step";
    finding.likely = "whatever loads or edits the weights must do the same on every rank";
  } else if (parameter.state != steps.first->parameter(pair.first).state) {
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

void ReplicaPair::judge_drift(const ParameterPair& pair, Role role, const PairFlow& flow,
                              Findings& findings) const {
  if (role == Role::unknown) {
    findings.cannot_tell(
        Check::replicas,
        fmt::format("cannot tell whether ranks {} and {} are meant to differ in {}, as they do. "
                    "If so, pass --ignore replicas; if not, all-reduce its gradient",
                    start_.first_rank, start_.second_rank,
                    start_.first->parameter(pair.first).name));
  }
  // If the loss scale or the learning rate differs, the weights must differ too.
  const auto comes_first = [&](const std::optional<StepPair>& split) {
    return split && split->second->step <= pair.split->steps.second->step;
  };
  if (role != Role::replica || comes_first(scaler_split_)) return;
  Finding finding = explain(pair, flow);
  const bool follows_rate = comes_first(pair.rate_split) && finding.check == Check::replicas &&
                            pair.history.started_equal;
  if (!follows_rate) findings.note(std::move(finding));
}

/// Follows a model whose weights come from the optimizers of several ranks, as under ZeRO.
void ReplicaPair::judge_model(const PairFlow& flow, Findings& findings) const {
  for (const auto& [index, steps] : model_splits_) findings.note(model_finding(steps, index));
  const std::vector<Digest>& weights = last_.first->model_weights;
  const bool is_one_model = !weights.empty() && weights == last_.second->model_weights;
  if (!is_one_model || !flow.shares_only_weights() || !batches_differ_) return;
  Finding finding = finding_at(start_, Check::gradient, "unsynchronized");
  finding.message = fmt::format(
      "shares its weights with rank {}, but updates its part of them from its own batch alone",
      start_.first_rank);
  finding.likely = "all-reduce or reduce-scatter the gradients before the step";
  if (start_.second->backward) finding.source = start_.second->backward;
  findings.note(std::move(finding));
}

PairConclusion ReplicaPair::conclude(const Dataflow& dataflow) const {
  const PairFlow flow = dataflow.between(start_.first_rank, start_.second_rank);
  const std::vector<ParameterHistory> seen = histories(dataflow, flow);
  const auto [roles, data_parallel] =
      infer_roles({.optimizer = *start_.first->of,
                   .histories = seen,
                   .second_rank = start_.second_rank,
                   .flow = flow,
                   .is_model_parallel = dataflow.has_activations(),
                   .is_pipelined = dataflow.is_pipelined(),
                   .same_rates = start_.first->rates == start_.second->rates,
                   .batches_differ = batches_differ_,
                   .splits_data = splits_data_});
  PairConclusion conclusion{.data_parallel = data_parallel};
  Findings& findings = conclusion.findings;
  bool never_part = true;
  for (const ParameterPair& pair : parameters_) {
    const Role role = roles[pair.first];
    never_part &= pair.second && !pair.split;
    conclusion.has_shards |= role == Role::shard || role == Role::copied_shard ||
                             (!pair.second && flow.has(Traffic::weights));
    if (pair.split && !seen[pair.first].rejoined) judge_drift(pair, role, flow, findings);
    if (role == Role::own || role == Role::unknown) continue;
    findings.judge(Check::replicas);
    if (role == Role::copied_shard) {
      findings.note(copy_finding(start_, start_.second->parameter(*pair.second)));
    }
    if (pair.rate_split) findings.note(rate_finding(*pair.rate_split, pair.first, *pair.second));
  }
  const bool has_rejoined = std::ranges::any_of(seen, &ParameterHistory::rejoined);
  const bool has_matched = std::ranges::any_of(seen, &ParameterHistory::gradients_matched);
  // Ranks that do the very same work have equal gradients and weights with no help.
  conclusion.come_together = has_rejoined || ((never_part || has_matched) && !batches_are_same_);
  const bool averages = has_rejoined && findings.empty();
  if (scaler_split_ && findings.has_judged(Check::replicas) && !averages) {
    findings.note(scaler_finding(*scaler_split_));
  }
  if (data_parallel && !has_rejoined && findings.empty()) judge_model(flow, findings);
  return conclusion;
}

}  // namespace rankcheck::watch
