#include "harness/checks/comparison/resumed_rank.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/reference/tolerance.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

constexpr const char* kSaveScheduler =
    "the scheduler's state is not in the checkpoint, is not loaded, or is saved before its step";

/// A schedule may be computed step by step in one run, and in closed form in the other.
bool same_number(double first, double second) {
  constexpr double kRoundingInDouble = 1e-10;
  return within(first - second, kRoundingInDouble * std::max(std::abs(first), std::abs(second)));
}

/// Unrelated batches are 1.4 times their norm apart.
bool is_same_but_for_noise(const Item& expected, const Item& observed) {
  constexpr double kFarthest = 0.8;
  return !expected.sketch.empty() && expected.sketch.size() == observed.sketch.size() &&
         distance(observed.sketch, expected.sketch) < kFarthest * norm(expected.sketch);
}

bool is_same_but_for_rounding(const Items& expected, const Items& observed) {
  return std::ranges::equal(expected, observed, [](const Item& due, const Item& own) {
    return due.digest == own.digest || is_same_but_for_noise(due, own);
  });
}

std::string and_others(std::size_t count, std::string_view noun) {
  return count > 1 ? fmt::format("it shows in {} too", count_of(count - 1, noun)) : "";
}

}  // namespace

std::string advice_on(const std::string& generator) {
  return generator + " is not restored: save each rank's own state, and load it after all set-up";
}

ResumedRank::ResumedRank(const ResumeRuns& runs, int rank, Findings& findings)
    : runs_(runs),
      rank_(rank),
      findings_(findings),
      expected_(runs.uninterrupted[rank].updates),
      observed_(runs.resumed[rank].updates),
      common_(static_cast<int>(std::min(expected_.size(), observed_.size()))) {}

void ResumedRank::note(const char* kind, int index, Finding finding) {
  finding.check = Check::resume;
  finding.kind = kind;
  finding.rank = rank_;
  finding.step = expected_[index].step;
  findings_.note(std::move(finding));
}

void ResumedRank::cannot_tell(const std::string& why) { findings_.cannot_tell(Check::resume, why); }

const Items& ResumedRank::nudged(int index, List list) const {
  static const Items none;
  const std::vector<Update>& updates = runs_.nudged()[rank_].updates;
  return index < std::ssize(updates) ? updates[index].*list : none;
}

std::string ResumedRank::or_for_want_of_seed(std::string likely) const {
  if (runs_.uninterrupted[rank_].sets_seed) return likely;
  return likely + "; or the script makes it at random as it starts, with no seed";
}

std::optional<std::string> ResumedRank::lost_generator(int index) const {
  const Items& due = expected_[index].generators;
  for (const Mismatch& each : mismatches_by_name(due, observed_[index].generators)) {
    std::set<Digest> states;
    for (const Update& update : expected_) {
      const auto own = std::ranges::find(update.generators, each.expected->name, &Item::name);
      if (own != update.generators.end()) states.insert(own->digest);
    }
    // A loader draws a seed at the start of each epoch, whether it needs one or not.
    if (2 * (states.size() - 1) > expected_.size() - 1) return each.expected->name;
  }
  return std::nullopt;
}

void ResumedRank::judge_exactly() {
  judge_step_count();
  if (common_ == 0) return;
  for (const Mismatch& each : mismatches_by_name(expected_[0].gradients, observed_[0].weights)) {
    if (each.observed != nullptr) continue;
    return cannot_tell(fmt::format("after the restart, rank {}'s model has no parameter named {}",
                                   rank_, each.expected->name));
  }
  starts_alike_ = judge_tensors(&Update::weights) && judge_tensors(&Update::averages);
  for (int index = 0; index < common_; ++index) {
    judge_optimizer_state(index);
    judge_numbers(index, &Update::rates, "learning-rate", kSaveScheduler);
    judge_numbers(index, &Update::options, "optimizer-state",
                  "it is not restored, or its schedule has lost its place");
    judge_numbers(index, &Update::loss_scale, "loss-scale",
                  "the scaler's state is not in the checkpoint, or is not loaded from it");
    if (!has_other_inputs_) judge_inputs(index);
    // Rounding may decide a close overflow the other way, and both then rightly differ.
    if (expected_[index].is_skipped != observed_[index].is_skipped) return;
  }
  if (!has_other_rates_) judge_forecasts();
}

/// A model that is never called, saved or changed is no part of the training.
bool ResumedRank::judge_tensors(List list) {
  std::vector<Mismatch> found = mismatches_by_name(expected_[0].*list, observed_[0].*list);
  std::erase_if(found, [&](const Mismatch& each) {
    const bool changes = !mismatches_by_name({*each.expected}, expected_.back().*list).empty();
    return each.observed == nullptr || (!each.expected->is_used && !changes);
  });
  if (found.empty()) return true;
  const std::string& name = found.front().expected->name;
  note("weights", 0,
       {.tensor = name,
        .message = name + " is not as it was at the checkpoint",
        .detail = and_others(found.size(), "other tensor"),
        .likely = or_for_want_of_seed(
            "it is not in the checkpoint, is not loaded from it, or is set again after the load")});
  return false;
}

void ResumedRank::judge_optimizer_state(int index) {
  const Items& due = expected_[index].optimizer_state;
  const std::vector<Mismatch> found = mismatches_by_name(due, observed_[index].optimizer_state);
  if (found.empty()) return;
  const auto& [expected, observed] = found.front();
  Finding finding{.tensor = expected->name.substr(0, expected->name.rfind("'s ")),
                  .message = expected->name + " is not as it was at the checkpoint",
                  .detail = and_others(found.size(), "other value"),
                  .likely = "the optimizer's state is not loaded, or is another rank's or step's",
                  .source = observed_[index].source};
  if (observed == nullptr) {
    finding.message = fmt::format("after the restart, the optimizer lacks {}", expected->name);
    finding.likely =
        "its state is not saved or not loaded; torch.distributed.checkpoint loads only the keys "
        "that it is given, and a new optimizer has none: use get_optimizer_state_dict";
  } else if (expected->value && observed->value) {
    finding.message = fmt::format("{} is {}, but {} without the restart", expected->name,
                                  *observed->value, *expected->value);
  }
  note("optimizer-state", index, std::move(finding));
}

void ResumedRank::judge_numbers(int index, List list, const char* kind, const char* likely) {
  for (const auto& [due, own] :
       mismatches_by_name(expected_[index].*list, observed_[index].*list)) {
    if (own == nullptr) continue;
    const bool are_numbers = due->value && own->value;
    if (are_numbers && same_number(*due->value, *own->value)) continue;
    // After an update, a number may be computed from the weights.
    if (index > 0 && !mismatches_by_name({*due}, nudged(index, list)).empty()) continue;
    has_other_rates_ |= list == &Update::rates;
    return note(
        kind, index,
        {.message = are_numbers ? fmt::format("{} is {:.9g}, but {:.9g} without the restart",
                                              due->name, *own->value, *due->value)
                                : due->name + " is not as it is without the restart",
         .likely = likely,
         .expected = due->value,
         .observed = own->value,
         .source = observed_[index].source});
  }
}

void ResumedRank::judge_inputs(int index) {
  const Items& due = expected_[index].inputs;
  const Items& own = observed_[index].inputs;
  if (same_digests(due, own)) return;
  const Items& control = nudged(index, &Update::inputs);
  if (!is_same_but_for_rounding(due, control)) {
    return cannot_tell(fmt::format(
        "the script does not repeat itself, so a restart has nothing to agree with: at step {}, "
        "rank {} gets other inputs in each run. Take its seeds from no clock",
        expected_[index].step, rank_));
  }
  Finding finding{.message = "trains on other samples than without the restart",
                  .likely = or_for_want_of_seed(
                      "the sampler's epoch, its position or its generator is not restored")};
  const char* kind = "order";
  if (due.size() != own.size()) {
    finding.detail = fmt::format("its models get {}, and {} without the restart",
                                 count_of(own.size(), "input"), due.size());
  }
  for (std::size_t place = 0; place < due.size() && finding.detail.empty(); ++place) {
    // What the nudge has changed is computed from the weights, and is judged with the gradients.
    if (own[place].digest == due[place].digest || control[place].digest != due[place].digest) {
      continue;
    }
    finding.detail = due[place].name + " differs";
    finding.source = own[place].source;
    const std::optional<std::string> generator = lost_generator(index);
    if (is_same_but_for_noise(due[place], own[place])) {
      kind = "random-state";
      finding.message = "gets other noise on the same samples than without the restart";
      finding.likely = advice_on(generator.value_or("the generator of the noise"));
    } else if (generator) {
      finding.detail += fmt::format(", and so does {}", *generator);
    }
  }
  if (finding.detail.empty()) return;
  has_other_inputs_ = true;
  starts_alike_ &= index > 0;
  note(kind, index, std::move(finding));
}

void ResumedRank::judge_forecasts() {
  const std::map<std::string, Values>& own = runs_.resumed[rank_].forecasts;
  for (const auto& [name, rates] : runs_.uninterrupted[rank_].forecasts) {
    if (!own.contains(name)) continue;
    const auto [due, other] = std::ranges::mismatch(rates, own.at(name), same_number);
    if (due == rates.end() || other == own.at(name).end()) continue;
    note("learning-rate", common_ - 1,
         {.message = fmt::format(
              "{} has lost its place: {} later it gives {:.9g}, but {:.9g} without the restart",
              name, count_of(due - rates.begin() + 1, "scheduler step"), *other, *due),
          .likely = kSaveScheduler,
          .expected = *due,
          .observed = *other});
  }
}

void ResumedRank::judge_step_count() {
  if (expected_.size() == observed_.size()) return;
  const auto describe = [&](const Restarts& run) {
    return (run[rank_].ran_out ? "" : "at least ") + count_of(run[rank_].updates.size(), "step");
  };
  note("step-count", std::min(common_, static_cast<int>(expected_.size()) - 1),
       {.message = fmt::format("takes {} after the checkpoint, but {} without the restart",
                               describe(runs_.resumed), describe(runs_.uninterrupted)),
        .likely = "the step or the epoch is not restored, or is off by one",
        .expected = expected_.size(),
        .observed = observed_.size()});
}

/// From the same weights and inputs, a forward pass gives the same bits.
void ResumedRank::judge_first_pass() {
  const std::optional<std::string> generator = lost_generator(0);
  const bool has_same_scale = same_digests(expected_[0].loss_scale, observed_[0].loss_scale);
  if (generator && has_same_scale && !same_digests(expected_[0].losses, observed_[0].losses)) {
    note("random-state", 0,
         {.message = "draws other random numbers than without the restart, as for dropout",
          .detail = "the weights and the inputs are the same, and the loss is not",
          .likely = advice_on(*generator)});
  } else {
    judge_tensors(&Update::buffers);
  }
}

bool ResumedRank::has_same_weights(int index) const {
  if (index >= common_) return false;
  return std::ranges::none_of(
      mismatches_by_name(expected_[index].weights, observed_[index].weights),
      [](const Mismatch& each) { return each.expected->is_used && each.observed != nullptr; });
}

}  // namespace rankcheck::compare
