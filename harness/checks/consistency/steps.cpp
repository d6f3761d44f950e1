#include "harness/checks/consistency/steps.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

constexpr int kHabitSteps = 3;
// Below this, a loss scale cannot be told from the world size or the accumulation.
constexpr double kLeastTellingScale = 16;

std::string and_others(std::size_t count) {
  return count > 1 ? fmt::format(" and {}", count_of(count - 1, "other parameter")) : "";
}

/// What the gradients were multiplied by between the backward pass and their use.
std::optional<double> gain(const Step& step) {
  if (step.arrived.norm.value_or(0) == 0 || step.used.norm.value_or(0) == 0) return std::nullopt;
  return *step.used.norm / *step.arrived.norm / step.fused_scale.value_or(1);
}

/// The parameter that stands for all in a finding about a whole step.
std::string first_with_gradient(const Step& step) {
  const auto found = std::ranges::find_if(step.gradients, [](Digest each) { return each != 0; });
  return step.parameter(found == step.gradients.end() ? 0 : found - step.gradients.begin()).name;
}

/// A script may clip scaled gradients if it scales the limit too.
bool cuts_scaled_gradients(const Clip& clip, double scale) {
  constexpr double kLeastUsualLimit = 0.01;
  const bool limit_is_scaled = clip.scale_was_read && clip.limit / scale >= kLeastUsualLimit;
  return clip.norm.value_or(0) > clip.limit && !limit_is_scaled;
}

std::optional<Finding> scale_fault(const Step& step) {
  const double scale = step.loss_scale.value_or(step.scaler_scale.value_or(1));
  if (scale < kLeastTellingScale || step.skipped) return std::nullopt;
  const std::string name = first_with_gradient(step);
  Finding finding{.check = Check::gradient, .kind = "scaled", .tensor = name, .expected = 1};
  const std::optional<double> factor = gain(step);
  const bool is_mean = step.reduction == "mean";

  if (!step.loss_scale) {
    if (!step.unscaled || !is_mean || !factor) return std::nullopt;
    finding.message = fmt::format(
        "{}'s gradient is divided by the loss scale, {:g}, which it never carried", name, scale);
    finding.likely = "backward() ran on the plain loss: call scaler.scale(loss).backward()";
    finding.observed = 1 / scale;
    finding.source = step.backward;
  } else if (!step.unscaled) {
    // A script may unscale by hand. An overflow that no scaler has skipped shows that it did not.
    constexpr double kLeastUndivided = 0.25;
    if (factor ? *factor <= kLeastUndivided : step.bad_gradients.empty()) return std::nullopt;
    finding.message =
        fmt::format("{}'s gradient still carries the loss scale, {:g}, at the step", name, scale);
    finding.likely = "call scaler.step(optimizer) and scaler.update(), not optimizer.step()";
    finding.observed = scale;
  } else if (step.clip) {
    if (!cuts_scaled_gradients(*step.clip, scale)) return std::nullopt;
    return Finding{
        .check = Check::gradient,
        .kind = "clipped-while-scaled",
        .tensor = step.clip->parameter,
        .message = fmt::format("{}'s gradient is clipped while it carries the loss scale, {:g}",
                               step.clip->parameter, scale),
        .detail = fmt::format("so the limit is in effect {:.3g}, not {:g}",
                              step.clip->limit / scale, step.clip->limit),
        .likely = "call scaler.unscale_(optimizer) before clipping",
        .expected = step.clip->limit,
        .observed = step.clip->limit / scale,
        .source = step.clip->source};
  } else {
    constexpr double kLeastSoundGain = 1e-3;
    constexpr double kRounding =
        1e-5;  // A clip by hand comes close, if the norm is near its limit.
    const double left = factor.value_or(1) * scale;
    const bool is_twice = std::abs((left * scale) - 1) < kRounding;
    if (!is_twice && !(is_mean && left < kLeastSoundGain)) return std::nullopt;
    finding.message = fmt::format("{}'s gradient is {:.3g} times what the loss gave", name, left);
    finding.likely = is_twice
                         ? "it is unscaled twice: leave that to the scaler"
                         : "it is clipped or divided by hand before scaler.unscale_(optimizer)";
    finding.observed = left;
  }
  return finding;
}

std::optional<Finding> never_updated(const Unserved& parameter, bool optimizer_is_fed,
                                     bool ran_out) {
  // A run that was stopped may have been early in a warm-up, or in another optimizer's turn.
  constexpr int kLongestTurn = 100;
  Finding finding{
      .check = Check::update,
      .kind = "never-updated",
      .step = 0,
      .tensor = parameter.name,
      .source = parameter.optimizer.value_or("").empty() ? parameter.source : parameter.optimizer};
  if (parameter.rounds < 2) return std::nullopt;
  const bool is_starved = parameter.steps > 1 && !parameter.fed;
  if (parameter.changed && !is_starved)
    return std::nullopt;  // The script changes it by hand, or copies it from a master weight.
  if (is_starved) {
    if (optimizer_is_fed) return std::nullopt;  // The script freezes it, or leaves it to a peer.
    finding.detail = "its optimizer steps, but finds no gradient";
    finding.likely = "zero_grad() comes between backward() and step(): move it after the step";
  } else if (!parameter.optimizer) {
    finding.detail = "it is in no optimizer";
    finding.likely =
        parameter.stray
            ? "model.parameters() leaves it out: keep layers in an nn.ModuleList or nn.ModuleDict, "
              "and give the optimizer any parameter outside the model"
            : "build the optimizer from the final model's parameters, or freeze this one with "
              "requires_grad_(False)";
  } else if (parameter.steps > 1 && (ran_out || !parameter.scheduled)) {
    finding.detail = "its learning rate is 0 at every step";
    finding.likely =
        "step the scheduler or give it a rate, or freeze it with requires_grad_(False)";
  } else if (parameter.steps == 0 && (ran_out || parameter.rounds > kLongestTurn)) {
    finding.detail = "its optimizer never steps";
    finding.likely = "call step() on every optimizer, on every rank";
  } else {
    return std::nullopt;
  }
  return finding;
}

}  // namespace

bool StepChecks::Streak::extend(const Step& step, bool shows) {
  if (length == 0) first_step = step.step;
  length = shows ? length + 1 : 0;
  return length == kHabitSteps;
}

void StepChecks::note(const Step& step, Finding finding) {
  finding.rank = rank_;
  if (!finding.step) finding.step = step.step;
  if (!finding.source) finding.source = step.source;
  findings_.note(std::move(finding));
}

void StepChecks::add(const Step& step) {
  if (step.loss && step.passes > 0) findings_.judge(Check::loss);
  if (step.arrived.digest != 0) findings_.judge(Check::gradient);
  if (!step.skipped) findings_.judge(Check::update);
  if (std::ranges::any_of(step.gradients, [](Digest each) { return each != 0; })) {
    fed_.insert(step.of->source);
  }
  History& history = histories_[step.optimizer];
  check_clearing(step, history);
  check_loss_scale(step);
  check_finiteness(step);
  check_schedule(step, history);
  check_mode(step, history);
}

void StepChecks::check_clearing(const Step& step, History& history) {
  if (!step.stale.empty()) {
    const std::string& name = step.parameter(step.stale.front()).name;
    note(step, {.check = Check::gradient,
                .kind = "not-cleared",
                .tensor = name,
                .message = fmt::format("the gradient of {}{} still holds that of the step before",
                                       name, and_others(step.stale.size())),
                .likely = "call optimizer.zero_grad() once for each optimizer.step()"});
  }
  if (history.discarding.extend(step, step.discarded)) {
    note(step, {.check = Check::gradient,
                .kind = "discarded",
                .step = history.discarding.first_step,
                .tensor = first_with_gradient(step),
                .message = fmt::format("of {} backward passes, only the last reaches the optimizer",
                                       step.passes),
                .likely = "zero_grad() runs for every micro-batch: call it only after step()",
                .source = step.backward});
  }
}

void StepChecks::check_loss_scale(const Step& step) {
  if (std::optional<Finding> finding = scale_fault(step)) note(step, *std::move(finding));
  if (step.reduction == "sum of means") {
    note(step, {.check = Check::gradient,
                .kind = "scaled",
                .tensor = first_with_gradient(step),
                .message = "the loss is the sum of the replicas' mean losses, so the gradient "
                           "grows with the number of devices",
                .likely = "take .mean() of the losses that DataParallel gathers, not .sum()",
                .source = step.backward});
  }
}

void StepChecks::check_finiteness(const Step& step) {
  if (!step.spoiled.empty()) {
    const std::string& name = step.parameter(step.spoiled.front()).name;
    note(step,
         {.check = Check::update,
          .kind = "non-finite",
          .step = step.step - 1,
          .tensor = name,
          .message = fmt::format("NaNs get into {}{} between this step and the next", name,
                                 and_others(step.spoiled.size())),
          .likely = "look at what loads, averages or edits the weights outside the optimizer"});
  }
  // A scaler expects overflows. But one that remains at a scale below 1 comes from the model.
  const bool has_collapsed = step.skipped && step.scaler_scale.value_or(1) < 1;
  const std::vector<int>& culprits = has_collapsed ? step.bad_gradients : step.bad_weights;
  if (culprits.empty()) return;
  const std::string& name = step.parameter(culprits.front()).name;
  Finding finding{
      .check = Check::update,
      .kind = "non-finite",
      .tensor = name,
      .message = has_collapsed ? fmt::format("{}'s gradient is not finite at any loss scale", name)
                               : fmt::format("the step leaves infinities or NaNs in {}{}", name,
                                             and_others(culprits.size())),
      .detail = "the gradient was finite",
      .likely = "the learning rate is too high, or the optimizer's eps vanishes in this dtype"};
  if (!step.loss) {
    finding.check = Check::loss;
    finding.detail = "the loss was not finite";
    finding.likely = "look for bad input, a log or a division of 0, or too high a learning rate";
    finding.source = step.backward;
  } else if (!step.bad_gradients.empty()) {
    finding.check = Check::gradient;
    finding.detail = "the loss was finite, and the gradient was not";
    finding.likely = "look for sqrt, log or pow at 0, or for fp16 without a GradScaler";
    finding.source = step.backward;
  }
  note(step, std::move(finding));
}

void StepChecks::check_schedule(const Step& step, History& history) {
  const std::optional<EarlySchedule>& schedule = step.early_schedule;
  const bool has_rate = std::ranges::any_of(step.rates, [](double rate) { return rate > 0; });
  history.had_rate |= has_rate;
  // A cosine rises again after its end.
  if (history.steps_since_rate_ran_out > 0 || (history.had_rate && !has_rate)) {
    ++history.steps_since_rate_ran_out;
  }
  if (schedule) {
    schedule_ran_out_ = schedule->length > 0 ? schedule->position > schedule->length
                                             : history.steps_since_rate_ran_out >= kHabitSteps;
  }
  if (history.scheduling.extend(step, schedule.has_value()) && !early_schedule_) {
    early_schedule_ =
        Finding{.check = Check::update,
                .kind = "learning-rate",
                .rank = rank_,
                .step = history.scheduling.first_step,
                .message = fmt::format(
                    "the scheduler steps after each of a step's {} backward passes", step.passes),
                .likely = "call scheduler.step() only after optimizer.step()",
                .source = schedule->source};
  }
}

void StepChecks::check_mode(const Step& step, History& history) {
  history.trains_in_eval_mode |= step.eval_mode && !step.eval_mode->evaluated;
  if (history.evaluating.extend(step, step.eval_mode && !history.trains_in_eval_mode)) {
    note(step, {.check = Check::loss,
                .kind = "eval-mode",
                .step = history.evaluating.first_step,
                .message = fmt::format("the model trains in eval mode, which turns off {}",
                                       step.eval_mode->layer),
                .likely = "call model.train() after each evaluation",
                .source = step.eval_mode->source});
  }
}

void StepChecks::add(std::span<const Unserved> parameters, bool ran_out) {
  std::optional<Finding> first;
  std::size_t count = 0;
  for (const Unserved& parameter : parameters) {
    std::optional<Finding> finding =
        never_updated(parameter, fed_.contains(parameter.optimizer), ran_out);
    count += finding.has_value() ? 1 : 0;
    if (!first) first = std::move(finding);
  }
  // If nothing is ever updated, that is the finding, and single parameters get none.
  if (!first || !findings_.has_judged(Check::update)) return;
  first->rank = rank_;
  first->message = fmt::format("{}{} {} gradients, and no update", *first->tensor,
                               and_others(count), count == 1 ? "gets" : "get");
  findings_.note(*std::move(first));
}

Findings StepChecks::findings() const {
  Findings all = findings_;
  if (early_schedule_ && schedule_ran_out_) all.note(*early_schedule_);
  return all;
}

}  // namespace rankcheck::watch
