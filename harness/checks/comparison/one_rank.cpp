#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/comparison/ranks.h"
#include "harness/checks/comparison/rates.h"
#include "harness/checks/reference/tolerance.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

constexpr const char* kOneRanks = "one rank's";
constexpr const char* kDeclareShards =
    "Seed the weights so that the shards are cut from those of one rank, or pass --sharded "
    "NAME:AXIS";

std::vector<std::string> of_all_ranks(const Recordings& run,
                                      std::vector<std::string> Recording::* names) {
  std::set<std::string> all;
  for (const Recording& rank : run) all.insert((rank.*names).begin(), (rank.*names).end());
  return {all.begin(), all.end()};
}

/// Why some steps did not get one rank's inputs, and what would mend that.
std::pair<std::string, std::string> explain_misses(const Recordings& run) {
  const std::vector<std::string> misses = of_all_ranks(run, &Recording::misses);
  if (std::ranges::any_of(run, &Recording::loses_pace)) {
    return {"a step has another number of backward passes than one rank's",
            "Give it data for more steps before an epoch ends"};
  }
  return {fmt::format("no shape fits the {}", name_some(misses)), "Give every batch one shape"};
}

/// Why the two runs cannot be compared at all, if they cannot.
std::optional<std::string> find_obstacle(const Trio& runs, std::span<const Difference> gradients) {
  if (!Alignment(gradients).suffices()) {
    const auto [cause, remedy] = explain_misses(runs.observed());
    return fmt::format(
        "the ranks cannot be given one rank's inputs, as {}. {}, or pass --against with a command "
        "whose one rank has the same batch",
        cause, remedy);
  }
  for (const auto& names : {parameters_only_in(runs.expected(), runs.observed()),
                            parameters_only_in(runs.observed(), runs.expected()),
                            gradients.empty() ? of_all_ranks(runs.observed(), &Recording::unplaced)
                                              : std::vector<std::string>()}) {
    if (names.empty()) continue;
    return fmt::format("cannot tell how the ranks hold {}, which one of the runs trains. {}",
                       name_some(names), kDeclareShards);
  }
  if (gradients.empty()) return "the run on one rank has no finite gradient to compare with";
  if (runs.rounding(Quantity::gradient).is_erratic()) {
    return "the script does not repeat itself on one rank, even from the same weights and inputs. "
           "Seed what else is random in it";
  }
  if (const auto excess =
          runs.rounding(Quantity::weights).first_excess(runs.differences(Quantity::weights))) {
    return fmt::format(
        "the ranks cannot be kept at one rank's weights: by step {}, something other than the "
        "optimizer has changed {}",
        excess->difference.step, excess->difference.name);
  }
  return std::nullopt;
}

/// A buffer that gathers statistics rightly parts from one rank's if a pass has more samples.
std::optional<Difference> parted_buffer(const Trio& runs) {
  const Split& split = runs.observed().front().split;
  if (split.has_same_batch && !split.takes_turns) return std::nullopt;
  const std::vector<Difference>& buffers = runs.differences(Quantity::buffer);
  const auto first = std::ranges::find_if(buffers, [&](const Difference& each) {
    return !within(each.error, runs.rounding(Quantity::buffer).allowed(each));
  });
  return first == buffers.end() ? std::nullopt : std::optional(*first);
}

/// The gradients follow that buffer. It may lack a division, unless the script counts samples.
void excuse_buffer(const Trio& runs, const Difference& buffer, Answer& answer) {
  if (std::ranges::any_of(runs.observed(), &Recording::reduces_counts)) {
    return answer.notes.push_back(fmt::format(
        "gradients were held against one rank's only up to step {}, as the buffer {} depends on "
        "the number of samples",
        buffer.step, buffer.name));
  }
  answer.findings.cannot_tell(
      Check::update,
      fmt::format("the buffer {} differs from one rank's, and then so do the gradients. Either it "
                  "lacks a division by the number of ranks, or it rightly grows with the batch. "
                  "Pass --against with a command whose one rank has the whole batch",
                  buffer.name));
}

/// One rank alone has the whole tensor, as a pipeline's stage does, so its name identifies it.
bool has_one_holder(const Trio& runs, const std::string& name) {
  std::vector<std::string> regions;
  for (const Recording& rank : runs.observed()) {
    const auto piece = std::ranges::find(rank.tensors, name, &PieceRecord::name);
    if (piece != rank.tensors.end()) regions.push_back(piece->region);
  }
  return regions == std::vector<std::string>{"all"};
}

/// Why a difference need not be the script's fault, if it need not.
std::optional<std::string> find_excuse(const Trio& runs, const Finding& finding) {
  const Recording& first = runs.observed().front();
  for (const auto names : {&Recording::unplaced, &Recording::guesses}) {
    std::vector<std::string> some = of_all_ranks(runs.observed(), names);
    std::erase_if(some, [&](const std::string& name) { return has_one_holder(runs, name); });
    if (!some.empty()) {
      return fmt::format("it is not known which part of {} each rank holds. {}", name_some(some),
                         kDeclareShards);
    }
  }
  if (finding.check == Check::gradient && first.communicates_in_step) {
    return "the optimizer communicates within its step, and may reduce the gradients only there";
  }
  const bool accumulates = std::ssize(runs.expected().front().losses) >
                           runs.differences(Quantity::gradient).back().step + 2;
  if (const auto buffer = parted_buffer(runs); buffer && accumulates && finding.kind == "wrong") {
    return fmt::format(
        "so does the buffer {}, as the ranks together have more samples in a pass. Pass --against "
        "with a command whose one rank has that batch",
        buffer->name);
  }
  if (first.gathers_activations && (!first.split.has_same_batch || first.split.takes_turns) &&
      finding.kind != "scaled") {
    return "the ranks gather their activations into a larger batch than one rank has. Pass "
           "--against with a command whose one rank has that batch";
  }
  return std::nullopt;
}

void report(const Trio& runs, Finding finding, bool is_certain, Answer& answer) {
  if (const std::optional<std::string> excuse = find_excuse(runs, finding)) {
    return answer.findings.cannot_tell(finding.check,
                                       fmt::format("{}, but {}", finding.message, *excuse));
  }
  answer.add(std::move(finding), is_certain);
}

/// From copies of one batch the ranks come to different losses, as when each has a task of its own.
bool go_by_their_rank(const Trio& runs) {
  const double tolerance = runs.rounding(Quantity::gradient).usual_tolerance();
  return !std::ranges::all_of(runs.observed(), [&](const Recording& rank) {
    return std::ranges::any_of(runs.observed(), [&](const Recording& first) {
      return first.split.data_rank == 0 &&
             within(distance(rank.losses, first.losses), tolerance * norm(first.losses));
    });
  });
}

/// Which rank has which sample may change a gradient, but cannot multiply all by the number of
/// ranks.
std::optional<Excess> rough_factor(const Rounding& rounding, std::span<const Difference> gradients,
                                   int size) {
  constexpr double kRoughly = 0.2;
  std::optional<Excess> excess = rounding.common_factor(gradients);
  if (!excess) return std::nullopt;
  const double factor = excess->difference.factor;
  excess->allowed = kRoughly * excess->difference.size;
  return within((factor / size) - 1, kRoughly) || within((factor * size) - 1, kRoughly)
             ? excess
             : std::nullopt;
}

void judge_gradients(const Trio& runs, std::span<const Difference> gradients, bool only_scale,
                     Answer& answer) {
  const Rounding& rounding = runs.rounding(Quantity::gradient);
  const Recording& first = runs.observed().front();
  const int ranks = static_cast<int>(runs.observed().size());
  answer.findings.judge(Check::gradient);
  std::optional<Excess> excess = only_scale
                                     ? rough_factor(rounding, gradients, first.split.data_size)
                                     : rounding.first_excess(gradients);
  if (!excess && !only_scale && rounding.is_coarse()) excess = rounding.common_factor(gradients);
  const bool is_clipped_away = !excess && !only_scale;
  if (is_clipped_away) excess = clipped_factor(runs, gradients);
  if (!excess) return;

  Finding finding = gradient_finding(*excess, kOneRanks, ranks);
  // A sum over a batch that is W times as large is W times as large.
  const double over_size = (excess->difference.factor / first.split.data_size) - 1;
  if (first.loss_is_sum && !first.split.has_same_batch && finding.kind == "scaled" &&
      within(over_size, rounding.usual_tolerance())) {
    return;
  }
  if (is_clipped_away)
    finding.detail += "\nclipping hides this, as long as the norm is over its limit";
  if (finding.likely.empty()) {
    finding.likely =
        finding.kind == "scaled"
            ? "a count or a clipping norm that is the rank's own, where that of all ranks is due"
            : "a part of the loss or of a layer is reduced wrongly: look for a collective that "
              "autograd does not see, a count that is not averaged, or a statistic of one shard";
  }
  report(runs, std::move(finding), excess->is_certain, answer);
  if (!answer.errors) answer.errors = map_errors(gradients, rounding);
}

void judge_optimizer(const Trio& runs, Answer& answer) {
  answer.findings.judge(Check::update);
  if (const std::optional<Excess> excess = update_excess(runs)) {
    Finding finding = finding_for(*excess, Check::update, "wrong",
                                  "'s update differs from one rank's, for the same gradient");
    finding.likely =
        "the optimizer takes a norm or a statistic of its own shard alone, or has "
        "other settings on several ranks";
    report(runs, std::move(finding), excess->is_certain, answer);
  }
}

/// A script may well fit these to its larger batch, and its updates then differ by intent.
bool has_one_ranks_optimizer(const Trio& runs) {
  return std::ranges::all_of(runs.observed(), [&](const Recording& rank) {
    return !rank.communicates_in_step &&
           std::ranges::includes(runs.expected().front().optimizer_settings,
                                 rank.optimizer_settings);
  });
}

void judge_rates(std::span<const Difference> gradients, const Split& split, Answer& answer) {
  if (has_scaled_rates(gradients, split.data_size)) return;
  std::optional<Finding> finding = split.has_same_batch
                                       ? rate_finding(gradients, kOneRanks)
                                       : implausible_rate(gradients, split.data_size);
  if (!finding) return;
  finding->likely =
      "the rate, the schedule's length or its ticks depend on the number of ranks: count a rank's "
      "own batches, and step the scheduler once for each update";
  answer.findings.note(*std::move(finding));
}

/// These must equal one rank's only if the step has as many samples in both runs.
void judge_updates(const Trio& runs, bool with_buffers, Answer& answer) {
  judge_optimizer(runs, answer);
  if (!with_buffers) return;
  if (const auto excess =
          runs.rounding(Quantity::buffer).first_excess(runs.differences(Quantity::buffer))) {
    Finding finding = finding_for(*excess, Check::update, "buffers", " differs from one rank's");
    finding.likely = "all-reduce the statistics that go into the buffer, and by the right factor";
    report(runs, std::move(finding), excess->is_certain, answer);
  }
}

}  // namespace

void judge_against_one_rank(const Trio& runs, bool depends_on_dealing, Answer& answer) {
  const std::vector<Difference>& gradients = runs.differences(Quantity::gradient);
  if (const std::optional<std::string> obstacle = find_obstacle(runs, gradients)) {
    return answer.findings.cannot_tell(Check::gradient, *obstacle);
  }
  const Split& split = runs.observed().front().split;
  const bool only_scale =
      depends_on_dealing && !split.takes_turns && (split.splits_batch || go_by_their_rank(runs));
  note_conditions(runs, runs.rounding(Quantity::gradient), answer);
  std::span<const Difference> comparable = gradients;
  const std::optional<Difference> buffer = parted_buffer(runs);
  const std::optional<Excess> first = runs.rounding(Quantity::gradient).first_excess(gradients);
  if (buffer && first && first->difference.step > buffer->step && !only_scale) {
    comparable = {gradients.begin(),
                  std::ranges::upper_bound(gradients, buffer->step, {}, &Difference::step)};
    excuse_buffer(runs, *buffer, answer);
  }
  judge_gradients(runs, comparable, only_scale, answer);
  if (only_scale) {
    answer.notes.emplace_back(
        "as the result depends on the dealing, only the gradients' scale was "
        "held against one rank's");
  }
  judge_rates(gradients, split, answer);
  if (split.has_same_batch) {
    judge_updates(runs, !depends_on_dealing && !split.takes_turns, answer);
  } else {
    if (has_one_ranks_optimizer(runs)) judge_optimizer(runs, answer);
    answer.notes.emplace_back(
        "each rank has as large a batch as one rank alone, so buffers were not compared, and "
        "learning rates only roughly. To compare them, pass --against with a command that has the "
        "whole batch");
  }
  if (const int left_out = Alignment(gradients).left_out; left_out > 0) {
    answer.notes.push_back(fmt::format("the gradients of {} were not compared, as {}",
                                       count_of(left_out, "step"),
                                       explain_misses(runs.observed()).first));
  }
}

}  // namespace rankcheck::compare
