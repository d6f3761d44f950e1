#include "harness/checks/consistency/learning.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

// One step may only set up an optimizer's state, or meet a batch with no targets.
constexpr int kFewestSteps = 2;
// A run that has had finite losses, or gradients, has lost them for good after this many steps.
constexpr int kStepsWithoutReturn = 8;

bool any_is_set(const auto& values) {
  return std::ranges::any_of(values, [](auto each) { return each != 0; });
}

Finding nothing_learned(int rank, const Step& step, std::string why, std::string likely) {
  return {.check = Check::update,
          .kind = "nothing-learned",
          .rank = rank,
          .step = step.step,
          .tensor = step.parameter(0).name,
          .message = "the optimizer steps, but nothing is learned: " + std::move(why),
          .likely = std::move(likely),
          .source = step.source};
}

constexpr const char* kKeepTheGraph =
    "look for .detach(), .item(), .data, no_grad() or torch.tensor(loss) on the way to the loss";

}  // namespace

void LearningChecks::add(int rank, const std::shared_ptr<const Step>& step) {
  if (step->passes > 0) {
    Losses& losses = losses_.at(rank);
    ++losses.all;
    losses.broken = step->has_no_finite_loss ? losses.broken + 1 : 0;
    if (losses.broken == 1) losses.first_broken = step;
  }
  if (step->skipped) return;
  const bool is_nonzero = any_is_set(step->gradients) || step->has_gradient_outside_sample;
  has_passes_ |= step->all_passes > 0;
  has_gradients_ |= step->has_gradients;
  has_any_nonzero_ |= is_nonzero || step->arrived.norm.value_or(0) > 0;
  applies_nonzero_ |= is_nonzero && any_is_set(step->rates);

  Updates& updates = updates_[{rank, step->optimizer}];
  if (updates.count++ == 0) updates.first = updates.last = step;
  updates.cut_off += step->cut_off ? 1 : 0;
  updates.has_nonzero |= is_nonzero || step->arrived.norm.value_or(0) > 0;
  const bool is_idle = !step->has_gradients && !is_nonzero && step->after == updates.last->after;
  updates.idle = is_idle ? updates.idle + 1 : 0;
  updates.changes_rate |= step->rates != updates.first->rates;
  // Weights that the probe cannot read may well change.
  updates.changes_weights |=
      step->before != step->after || step->after != updates.last->after || !any_is_set(step->after);
  if (!step->whole.empty()) {
    updates.changes_weights |= !updates.whole.empty() && updates.whole != step->whole;
    updates.whole = step->whole;
  }
  updates.last = step;
}

void LearningChecks::check_whole_run(bool ran_out, Findings& findings) const {
  if (updates_.empty()) return;
  const auto any = [&](bool Updates::* fact) {
    return std::ranges::any_of(updates_, [&](const auto& entry) { return entry.second.*fact; });
  };
  const auto& [key, longest] =
      *std::ranges::max_element(updates_, {}, [](const auto& entry) { return entry.second.count; });
  const Step& first = *longest.first;
  const auto note = [&, rank = key.first](std::string why, std::string likely) {
    findings.note(nothing_learned(rank, first, std::move(why), std::move(likely)));
  };

  const auto has_given_up = [](const auto& entry) {
    return entry.second.idle >= kStepsWithoutReturn;
  };
  if (has_any_nonzero_ && std::ranges::all_of(updates_, has_given_up)) {
    note(fmt::format("no gradient reaches it in its last {} steps", longest.idle),
         "call loss.backward() before every optimizer.step()");
  } else if (has_any_nonzero_) {
    const bool had_its_chance = ran_out && longest.count >= kFewestSteps && applies_nonzero_;
    if (had_its_chance && !any(&Updates::changes_weights) && !any(&Updates::changes_rate)) {
      note("no weight ever changes",
           "the updates round away in this dtype: raise the rate, or keep the weights in fp32");
    }
  } else if (!has_gradients_ && any(&Updates::changes_weights)) {
    return;  // The optimizer needs no gradients, or keeps them elsewhere.
  } else if (longest.count < kFewestSteps || (has_gradients_ && !ran_out)) {
    findings.cannot_tell(
        Check::update,
        fmt::format("no gradient but zeros reached an optimizer in {}, which is too few to tell "
                    "whether the script learns",
                    count_of(longest.count, "step")));
  } else if (!has_passes_) {
    note("no backward pass ever runs", "call loss.backward() before optimizer.step()");
  } else if (!has_gradients_) {
    note("no backward pass reaches its parameters", kKeepTheGraph);
  } else {
    note("every gradient is zero at every step",
         "look for targets that are all masked, a loss that is weighted by 0, or an argmax or a "
         "rounding on the way to the loss");
  }
}

/// One model of several may learn nothing, such as a GAN's generator or a pipeline's first stage.
void LearningChecks::check_part(int rank, const Updates& updates, bool ran_out,
                                Findings& findings) const {
  const Step& first = *updates.first;
  // Its part of a sharded model may be one that the batches do not use.
  const bool has_whole_layers =
      std::ranges::all_of(first.of->parameters, [](const Parameter& each) {
        return each.in_model &&
               each.partners.size() <= each.replicas.value_or(each.partners).size();
      });
  const bool rank_has_nonzero = std::ranges::any_of(updates_, [&](const auto& entry) {
    return entry.first.first == rank && entry.second.has_nonzero;
  });
  std::string why;
  if (updates.cut_off == updates.count && (first.has_gradients || !updates.changes_weights)) {
    why = fmt::format("no backward pass reaches what its model computes at {}",
                      first.cut_off.value_or("?"));
  } else if (!rank_has_nonzero && first.has_gradients && has_whole_layers) {
    why = "every gradient on this rank is zero at every step";
  }
  if (why.empty() || updates.count < kFewestSteps) return;
  if (ran_out) {
    findings.note(nothing_learned(rank, first, why, kKeepTheGraph));
  } else {
    findings.cannot_tell(
        Check::update,
        fmt::format("--steps ended the run before rank {}'s optimizer had learned anything: {}",
                    rank, why));
  }
}

Findings LearningChecks::findings(bool ran_out) const {
  Findings findings;
  for (int rank = 0; rank < std::ssize(losses_); ++rank) {
    const Losses& losses = losses_[rank];
    const bool is_throughout = losses.broken == losses.all && losses.all >= kFewestSteps;
    if (!is_throughout && losses.broken < kStepsWithoutReturn) continue;
    findings.note({.check = Check::loss,
                   .kind = "non-finite",
                   .rank = rank,
                   .step = losses.first_broken->step,
                   .message = "the loss is NaN or infinite, and stays so at every later step",
                   .likely = "look for targets that are all masked, bad input, or a log or a "
                             "division of 0",
                   .source = losses.first_broken->backward});
  }
  check_whole_run(ran_out, findings);
  for (const auto& [key, updates] : updates_) {
    if (has_any_nonzero_) check_part(key.first, updates, ran_out, findings);
  }
  return findings;
}

}  // namespace rankcheck::watch
