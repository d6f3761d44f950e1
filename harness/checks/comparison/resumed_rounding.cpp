// The rules of ResumedRank for what is computed after the restart, and has rounding in it.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "harness/checks/comparison/resumed_rank.h"
#include "harness/checks/reference/tolerance.h"

namespace rankcheck::compare {
namespace {

/// In the order in which a step computes them.
constexpr std::array kQuantities = {Quantity::weights, Quantity::buffer, Quantity::gradient};

bool has_same_tensors(const Update& expected, const Update& observed) {
  const std::array lists = {&Update::weights, &Update::buffers, &Update::losses};
  return same_digests(expected.gradients, observed.gradients) &&
         std::ranges::all_of(lists, [&](const auto list) {
           return mismatches_by_name(expected.*list, observed.*list).empty();
         });
}

/// They differ from the start and have been excused, as their model has no part in the training.
/// One that the resumed run makes only later, and that changes at every step, does have a part.
std::set<std::string> idle_tensors(const std::vector<Update>& expected, const Update& observed) {
  const Update& next = expected[expected.size() > 1 ? 1 : 0];
  std::set<std::string> names;
  for (const auto list : {&Update::weights, &Update::buffers}) {
    for (const Mismatch& each : mismatches_by_name(expected[0].*list, observed.*list)) {
      if (mismatches_by_name({*each.expected}, next.*list).empty())
        names.insert(each.expected->name);
    }
  }
  return names;
}

}  // namespace

void ResumedRank::judge_within_rounding(int identical, std::vector<std::string>& notes) {
  if (!starts_alike_ || std::ranges::equal(expected_, observed_, has_same_tensors)) return;
  const Recordings observed = {runs_.resumed[rank_].sketches};
  const Recordings expected = {runs_.uninterrupted[rank_].sketches};
  const Recordings control = {runs_.nudged()[rank_].sketches};
  const Trio trio(observed, expected, control);
  const std::set<std::string> idle = idle_tensors(expected_, observed_[0]);

  // Errors compound from one update to the next, so only the first excess tells anything.
  std::optional<std::pair<Excess, Quantity>> first;
  for (const Quantity quantity : kQuantities) {
    const Rounding& rounding = trio.rounding(quantity);
    const std::vector<Difference>& all = trio.differences(quantity);
    for (int index = 0; index < (first ? first->first.difference.step : common_); ++index) {
      std::vector<Difference> some;
      std::ranges::copy_if(all, std::back_inserter(some), [&](const Difference& each) {
        return each.step == index && !idle.contains(each.name);
      });
      if (const auto excess = rounding.first_excess(some)) first.emplace(*excess, quantity);
    }
  }
  if (first) return judge_excess(first->first, first->second, identical);

  judge_losses(identical);
  const Rounding& rounding = trio.rounding(Quantity::gradient);
  if (rounding.is_erratic()) {
    cannot_tell(
        "the gradients differ after the restart, but they differ as much between two uninterrupted "
        "runs: the script does not repeat itself, or it amplifies rounding");
  } else if (rank_ == 0) {
    notes.push_back(
        fmt::format("the gradients after the restart agree within rounding: an error of {:.1g} "
                    "would have shown",
                    rounding.usual_tolerance()));
  }
}

/// Once the weights differ by rounding, a ReLU or a top-k may flip, and explain any excess.
void ResumedRank::judge_excess(const Excess& excess, Quantity quantity, int identical) {
  const int index = excess.difference.step;
  const bool is_certain = quantity == Quantity::weights ? index <= identical : index < identical;
  const std::optional<std::string> generator = lost_generator(index);
  Finding finding = finding_for(excess, Check::resume, "",
                                fmt::format("{} is not as it is without the restart",
                                            quantity == Quantity::gradient ? "'s gradient" : ""));
  if (generator) {
    finding.likely = advice_on(*generator);
    note("random-state", index, std::move(finding));
  } else if (is_certain) {
    finding.likely =
        "the checkpoint lacks something else that the script keeps from step to step: a counter, a "
        "running mean, a generator of its own, a carried hidden state, or which weights are frozen";
    note("diverges", index, std::move(finding));
  } else {
    cannot_tell(fmt::format(
        "at step {}, rank {}, {}. The weights differ by rounding by then, which can flip a ReLU or "
        "a top-k. Try 2 ranks, whose sums have one order",
        expected_[index].step, rank_, finding.message));
  }
}

/// In 16 bits the gradients' tolerance is wide. A loss from equal weights is held to a tighter one.
void ResumedRank::judge_losses(int identical) {
  const double tolerance = kMargin * kMargin * unit_roundoff(Precision::fp32);
  const auto is_near = [&](const Item& due, const Item& own) {
    return !due.value || !own.value ||
           within(*own.value - *due.value, tolerance * std::abs(*due.value));
  };
  for (int index = 0; index < identical; ++index) {
    if (std::ranges::equal(expected_[index].losses, observed_[index].losses, is_near)) continue;
    cannot_tell(fmt::format(
        "at step {}, rank {} has another loss than without the restart, from the same weights. Its "
        "gradients are too near to tell lost state from rounding: run the script in fp32",
        expected_[index].step, rank_));
  }
}

}  // namespace rankcheck::compare
