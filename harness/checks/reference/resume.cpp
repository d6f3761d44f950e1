// A resumed launch starts from exactly the saved state, and goes on as the main one did. Its later
// weights are left to the oracle: a sound trainer may reduce in another order after a resume.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/reference/checks.h"
#include "harness/checks/reference/differences.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// Sorted, since replicas in threads reach the model in any order.
Ids sorted_ids(const Launch& launch, const std::vector<int>& ranks, int step) {
  Ids all;
  for (const int rank : ranks)
    std::ranges::copy(launch.traces[rank].steps[step].ids(), std::back_inserter(all));
  std::ranges::sort(all);
  return all;
}

Ids global_batch(const Launch& launch, int step) {
  return sorted_ids(launch, launch.data_ranks(), step);
}

/// `drawn` is what a call of the model has from a random generator.
bool same_draws(const Step& ours, const Step& theirs, std::optional<TensorData> Forward::* drawn) {
  return std::ranges::is_permutation(
      ours.micro_batches, theirs.micro_batches, [=](const Forward& a, const Forward& b) {
        return !(a.*drawn) || !(b.*drawn) || same_bits(*(a.*drawn), *(b.*drawn));
      });
}

class ResumeJudge {
 public:
  explicit ResumeJudge(const Subject& subject)
      : resumed_(subject.launch),
        main_(subject.evidence.main()),
        origin_(subject.evidence.origin_of(subject.launch)),
        offset_(resumed_.steps_before()) {}

  CheckResult judge() {
    if (main_.common_steps() < offset_ || saved_step(0) == nullptr) {
      return CheckResult::no_evidence("not every rank reached the step to resume from");
    }
    if (!resumed_.has_steps() && !resumed_.is_complete()) {
      return CheckResult::no_evidence("the resumed launch took no step");
    }
    for (int rank = 0; rank < resumed_.processes(); ++rank) judge_restored_state(rank);
    for (int step = 0; step < std::min(resumed_.common_steps(), main_.common_steps() - offset_);
         ++step) {
      judge_samples(step);
    }
    for (int rank = 0; rank < resumed_.processes(); ++rank) judge_continuation(rank);
    return result_;
  }

 private:
  void note(const char* kind, std::optional<int> rank, std::optional<int> step, Finding finding) {
    finding.kind = kind;
    finding.rank = rank;
    finding.step = step;
    result_.note(finding);
  }

  /// The last step before the checkpoint, on this rank or, failing that, on another.
  [[nodiscard]] const Step* saved_step(int rank) const {
    for (int distance = 0; distance < origin_.processes(); ++distance) {
      const Trace& trace = origin_.traces[(rank + distance) % origin_.processes()];
      if (std::ssize(trace.steps) >= offset_) return &trace.steps[offset_ - 1];
    }
    return nullptr;
  }

  void judge_restored_state(int rank) {
    if (resumed_.traces[rank].steps.empty()) return;
    const Snapshot saved = Snapshot::after(*saved_step(rank));
    const Snapshot restored = Snapshot::before(resumed_.traces[rank].steps.front());
    for (const auto& [kind, difference] :
         {std::pair("weights", first_weight_difference(restored, saved)),
          std::pair("optimizer-state", first_state_difference(restored, saved))}) {
      if (!difference) continue;
      note(kind, rank, 0,
           {.tensor = difference->tensor,
            .message = difference->tensor + " is not as it was saved",
            .detail = difference->detail});
    }
  }

  void judge_continuation(int rank) {
    const Trace& trace = resumed_.traces[rank];
    const auto rest = std::span(main_.traces[rank % main_.processes()].steps).subspan(offset_);
    for (int index = 0; index < std::min(std::ssize(rest), std::ssize(trace.steps)); ++index) {
      const Step& ours = trace.steps[index];
      const Step& theirs = rest[index];
      const auto compare = [&](const char* kind, std::string_view name, double value,
                               double wanted) {
        if (value == wanted) return;
        note(
            kind, rank, index,
            {.message = fmt::format("the {} is {}, but {} without the resume", name, value, wanted),
             .likely = "its state is not in the checkpoint, or is not loaded from it",
             .expected = wanted,
             .observed = value});
      };
      compare("learning-rate", "learning rate", ours.learning_rate, theirs.learning_rate);
      compare("loss-scale", "loss scale", ours.loss_scale.value_or(1),
              theirs.loss_scale.value_or(1));
      // Rounding may decide a close overflow the other way, and both then rightly differ.
      if (ours.skipped != theirs.skipped) break;
    }
    if (trace.finished && trace.steps.size() != rest.size()) {
      note("step-count", rank, std::nullopt,
           {.message = fmt::format("took {} after the resume, not {}",
                                   count_of(trace.steps.size(), "step"), rest.size()),
            .expected = rest.size(),
            .observed = trace.steps.size()});
    }
  }

  /// At another world size or in another layout, only the global batch can be the same.
  void judge_samples(int step) {
    const Finding reordered{.message = "trains on other samples than without the resume",
                            .likely = "the sampler's epoch or position was not restored"};
    if (resumed_.job.ranks != main_.job.ranks || resumed_.job.parallel != main_.job.parallel) {
      if (global_batch(resumed_, step) != global_batch(main_, offset_ + step))
        note("order", std::nullopt, step, reordered);
      return;
    }
    for (int rank = 0; rank < resumed_.processes(); ++rank) {
      const Trace& ours = resumed_.traces[rank];
      const Trace& theirs = main_.traces[rank];
      if (sorted_ids(resumed_, {rank}, step) != sorted_ids(main_, {rank}, offset_ + step)) {
        note("order", rank, step, reordered);
      } else if (!same_draws(ours.steps[step], theirs.steps[offset_ + step], &Forward::inputs)) {
        note("random-state", rank, step,
             {.message = "augments its samples in another way than without the resume",
              .likely = "the generator's state is not restored, or only after a batch was drawn"});
      } else if (!same_draws(ours.steps[step], theirs.steps[offset_ + step], &Forward::dropout)) {
        note("random-state", rank, step,
             {.message = "drops other units than without the resume",
              .likely = "each rank's generator for its device is not saved and restored, or is "
                        "drawn from after that"});
      }
    }
  }

  const Launch& resumed_;
  const Launch& main_;
  const Launch& origin_;
  int offset_;  ///< The steps before the resumed launch.
  CheckResult result_;
};

}  // namespace

CheckResult check_resume(const Subject& subject) {
  const Launch& launch = subject.launch;
  if (launch.resumes()) return ResumeJudge(subject).judge();
  const bool is_due = launch.kind == LaunchKind::main && launch.job.checkpoint &&
                      launch.job.checkpoint->resume_step;
  if (is_due && subject.evidence.find(LaunchKind::resumed) == nullptr) {
    return CheckResult::no_evidence("there was no checkpoint to resume from");
  }
  return CheckResult::not_applicable();
}

}  // namespace rankcheck
