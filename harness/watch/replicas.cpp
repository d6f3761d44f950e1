#include "harness/watch/replicas.h"

#include <fmt/format.h>

#include <algorithm>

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

Finding copy_finding(const StepPair& steps, const Parameter& parameter) {
  Finding finding = at(steps, Check::replicas, "copied-shards");
  finding.tensor = parameter.name;
  finding.message = fmt::format("its shard of {} starts with the same random values as rank {}'s",
                                parameter.name, steps.first_rank);
  finding.likely =
      "initialise the whole tensor and then split it, or give each shard a seed of its own";
  finding.source = steps.second->of->source;
  return finding;
}

Finding model_finding(const StepPair& steps, std::size_t index) {
  Finding finding = at(steps, Check::replicas, "weights");
  finding.tensor = steps.first->of->model_parameters.at(index);
  finding.message = fmt::format("{} has come to differ from rank {}'s since the last step",
                                *finding.tensor, steps.first_rank);
  finding.likely =
      "after each step, give every rank all of the updated weights, and not only its own part";
  return finding;
}

std::string_view advice_on_reduction(const Parameter& parameter, const Tie& tie) {
  if (parameter.under_ddp) {
    return "call the DDP wrapper and not its .module, and leave no_sync() before a step's last "
           "forward pass";
  }
  if (parameter.replicas)
    return "it is declared replicated: all-reduce its gradient before the step";
  if (!tie.share_activations) {
    return "put it inside DistributedDataParallel, or all-reduce its gradient before the step";
  }
  return parameter.random ? "all-reduce its gradient before the step; or, if it is a shard, give "
                            "each rank's a seed of its own"
                          : "each rank applies it to a part of the tokens: all-reduce its gradient "
                            "before the step";
}

bool was_received(const Step& step, std::size_t index) {
  return index < step.gradient_exchanges.size() && step.gradient_exchanges[index] != 0;
}

}  // namespace

ReplicaPair::ReplicaPair(const StepPair& steps) : start_(steps), last_(steps) {
  const std::vector<Parameter>& first = steps.first->of->parameters;
  const std::vector<Parameter>& second = steps.second->of->parameters;
  if (first.size() != second.size() || steps.first->rates.size() != steps.second->rates.size()) {
    return;
  }
  rate_splits_.resize(steps.first->rates.size());
  splits_.resize(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    const bool comparable = first[i].name == second[i].name && first[i].shape == second[i].shape;
    histories_.push_back({.comparable = comparable,
                          .started_equal = comparable && !differs(steps, &Step::before, i)});
  }
}

void ReplicaPair::add(const StepPair& steps) {
  const Step& first = *steps.first;
  const Step& second = *steps.second;
  if (first.joined || second.joined) return;
  last_ = steps;
  splits_data_ |= first.split_data && second.split_data;
  batches_differ_ |= first.batch != second.batch;
  batches_are_same_ &= first.batch != 0 && first.batch == second.batch;
  for (std::size_t group = 0; group < rate_splits_.size(); ++group) {
    if (!rate_splits_[group] && first.rates.at(group) != second.rates.at(group)) {
      rate_splits_[group] = steps;
    }
  }
  if (!scaler_split_ &&
      (first.scaler_scale != second.scaler_scale || first.skipped != second.skipped)) {
    scaler_split_ = steps;
  }
  for (std::size_t i = 0; i < first.of->model_parameters.size(); ++i) {
    if (!differs(steps, &Step::model_weights, i) || differs(start_, &Step::model_weights, i)) {
      model_splits_.erase(i);
    } else {
      model_splits_.try_emplace(i, steps);
    }
  }
  for (std::size_t i = 0; i < histories_.size(); ++i) {
    ParameterHistory& history = histories_[i];
    const bool apart_before = differs(steps, &Step::before, i);
    const bool apart_after = differs(steps, &Step::after, i);
    history.trained |= first.gradients.at(i) != 0 && second.gradients.at(i) != 0;
    history.gradients_matched |= first.gradients.at(i) != 0 &&
                                 !differs(steps, &Step::gradients, i) &&
                                 first.bad_gradients.empty();
    history.gradient_received |= was_received(first, i) && was_received(second, i);
    // NaNs are all alike, and a checkpoint only covers up that the ranks had parted.
    history.rejoined |= history.apart && !(apart_before && apart_after) &&
                        first.bad_weights.empty() && second.bad_weights.empty() &&
                        first.bad_gradients.empty() && !first.reloaded && !second.reloaded;
    history.apart = apart_after;
    if (!splits_[i] && (apart_after || differs(steps, &Step::whole, i))) {
      splits_[i] = {steps, !apart_after};
    }
  }
}

void ReplicaPair::settle(const FinalWeights& first, const FinalWeights& second) {
  if (first.reloaded || second.reloaded) return;
  const std::size_t count = histories_.size();
  if (first.digests.size() != count || second.digests.size() != count) return;
  for (std::size_t i = 0; i < count; ++i) {
    const Digest digest = first.digests[i];
    if (digest == 0 || digest != second.digests[i]) continue;
    // A copy of one rank's weights throws the other's training away.
    const bool is_new = digest != last_.first->after.at(i) && digest != last_.second->after.at(i);
    histories_[i].rejoined |= histories_[i].apart && is_new;
    // One rank may change its weights once training is over, to export them. These are as the last
    // step left them, as far as their samples show.
    const bool has_whole = first.whole.size() == count && second.whole.size() == count;
    if (!splits_[i] && !is_new && has_whole && first.whole[i] != second.whole[i]) {
      splits_[i] = {last_, true};
    }
  }
}

Finding ReplicaPair::explain(std::size_t index, const Tie& tie) const {
  const StepPair& steps = splits_[index]->steps;
  const ParameterHistory& history = histories_[index];
  const Parameter& parameter = steps.second->parameter(index);
  // The sample of an embedding's gradient may well be zeros on both ranks.
  const bool is_never_reduced = splits_[index]->is_outside_sample && !parameter.replicas &&
                                !history.gradients_matched && !history.gradient_received;
  const std::string other = fmt::format("rank {}'s", steps.first_rank);
  Finding finding = at(steps, Check::replicas, "weights");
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
  } else if (differs(steps, &Step::gradients, index) || is_never_reduced) {
    finding.check = Check::gradient;
    finding.kind = "unsynchronized";
    finding.message =
        fmt::format("{}'s gradient is not {}, so the replicas drift apart", parameter.name, other);
    if (steps.first->arrived.digest == steps.second->arrived.digest && !is_never_reduced) {
      finding.likely =
          "the gradients are equal after backward(): clip or edit them alike everywhere";
    } else {
      if (steps.second->backward) finding.source = steps.second->backward;
      finding.likely = advice_on_reduction(parameter, tie);
    }
  } else if (splits_[index]->is_outside_sample) {
    finding.message = fmt::format("a part of {} has come to differ from {}", parameter.name, other);
    finding.detail = "it shows only in the whole tensor, so it may have done so at an earlier step";
    finding.likely = "whatever loads or edits the weights must do the same on every rank";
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

void ReplicaPair::note_drifts(std::span<const Role> roles, const Tie& tie,
                              Findings& findings) const {
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (!splits_[i] || histories_[i].rejoined) continue;
    const Parameter& parameter = start_.second->parameter(i);
    if (roles[i] == Role::unknown) {
      findings.gaps.try_emplace(
          Check::replicas,
          fmt::format("cannot tell whether ranks {} and {} are meant to differ in {}, as they do. "
                      "If so, pass --ignore replicas; if not, all-reduce its gradient",
                      start_.first_rank, start_.second_rank, parameter.name));
    }
    if (roles[i] != Role::replica) continue;
    // These leave the weights no choice but to differ.
    const auto comes_first = [&](const std::optional<StepPair>& split) {
      return split && split->second->step <= splits_[i]->steps.second->step;
    };
    if (comes_first(scaler_split_)) continue;
    Finding finding = explain(i, tie);
    const bool follows_rate = comes_first(rate_splits_.at(parameter.group)) &&
                              finding.check == Check::replicas && histories_[i].started_equal;
    if (!follows_rate) findings.note(std::move(finding));
  }
}

PairConclusion ReplicaPair::conclude(const Ties& ties) const {
  const PairEvidence evidence{.optimizer = *start_.first->of,
                              .histories = histories_,
                              .second_rank = start_.second_rank,
                              .tie = ties.between(start_.first_rank, start_.second_rank),
                              .is_model_parallel = ties.has_activations(),
                              .is_pipelined = ties.is_pipelined(),
                              .same_rates = start_.first->rates == start_.second->rates,
                              .batches_differ = batches_differ_,
                              .splits_data = splits_data_};
  const auto [roles, data_parallel] = infer_roles(evidence);
  PairConclusion conclusion{.data_parallel = data_parallel};
  Findings& findings = conclusion.findings;
  note_drifts(roles, evidence.tie, findings);
  const bool has_rejoined = std::ranges::any_of(histories_, &ParameterHistory::rejoined);
  const bool averages = has_rejoined && findings.all.empty();
  // Ranks that do the very same work have equal gradients and weights with no help.
  const bool never_part = !splits_.empty() && std::ranges::none_of(splits_, [](const auto& each) {
    return each.has_value();
  });
  const bool agree =
      never_part || std::ranges::any_of(histories_, &ParameterHistory::gradients_matched);
  conclusion.come_together = has_rejoined || (agree && !batches_are_same_);
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::own || roles[i] == Role::unknown) continue;
    findings.judged.insert(Check::replicas);
    conclusion.has_shards |= roles[i] != Role::replica;
    const Parameter& parameter = start_.second->parameter(i);
    if (roles[i] == Role::copied_shard) findings.note(copy_finding(start_, parameter));
    const std::optional<StepPair>& rate_split = rate_splits_.at(parameter.group);
    if (rate_split) findings.note(rate_finding(*rate_split, parameter));
  }
  if (data_parallel && !has_rejoined && findings.all.empty() && !scaler_split_) {
    for (const auto& [index, steps] : model_splits_) findings.note(model_finding(steps, index));
  }
  if (scaler_split_ && findings.judged.contains(Check::replicas) && !averages) {
    findings.note(scaler_finding(*scaler_split_));
  }
  return conclusion;
}

}  // namespace rankcheck::watch
