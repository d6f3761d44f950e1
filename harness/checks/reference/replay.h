// Takes each step again on the oracle, from the trainer's own weights and the samples that its
// ranks really consumed. Error then cannot pile up, and the first bad step is exact.
#pragma once

#include <optional>
#include <vector>

#include "harness/checks/reference/evidence.h"
#include "harness/checks/reference/oracle.h"

namespace rankcheck {

struct StepReplay {
  NamedValues weights;  ///< With the buffers.
  /// By replica, weighted so that the step's gradient is that of the mean over all its targets.
  std::vector<Share> shares;
  /// The same, and also any padding that reached the model and was given no weight.
  std::vector<Share> as_called;
  Pass exact;
  Pass rounded;  ///< Its gradient is unscaled. A skipped step has none, here or in `exact`.
};

class Replay {
 public:
  /// Stops before the first step that has no single right answer: the ranks' weights differ or
  /// are not finite, or it has no samples, or unknown ones. Other checks report those. It takes no
  /// step of a disrupted launch. Running statistics that differ do not stop it, since no training
  /// step's loss or gradient depends on them; it then follows rank 0's.
  ///
  /// `origin` is the launch from which this one resumes, if it does.
  Replay(const Inputs& inputs, const Launch& launch, const Oracle& oracle,
         const Launch* origin = nullptr);

  [[nodiscard]] const std::vector<StepReplay>& steps() const { return steps_; }

  /// The ranks' common weights once they have done so many steps, if they have such.
  [[nodiscard]] std::optional<NamedValues> weights_after(int steps_done) const;

  [[nodiscard]] double target_count(const Ids& ids) const;

  /// The mean over the targets of these samples.
  [[nodiscard]] double mean_loss(const Pass& pass, const Ids& ids) const;

  /// How far rounding can move a mean loss near `loss`.
  [[nodiscard]] double loss_tolerance(const Pass& exact, const Pass& rounded, double loss) const;

  /// The exact gradient of these micro-batches, as one process would accumulate it in this step.
  [[nodiscard]] NamedValues gradient_of(int step, const Share& share) const;

  /// Whether the step's gradient overflows in the job's precision at this loss scale.
  [[nodiscard]] bool overflows(const StepReplay& step, double loss_scale) const;

 private:
  using Side = TensorData ParameterStep::*;
  enum class Buffers : std::uint8_t { common, of_rank_0 };
  [[nodiscard]] std::optional<NamedValues> common_weights(int step, Side side,
                                                          Buffers buffers = Buffers::common) const;
  [[nodiscard]] std::optional<std::vector<Share>> shares_of(int step) const;
  [[nodiscard]] bool weigh(std::vector<Share>& shares) const;
  void leave_out_masked_padding(int index, const Launch* origin);
  [[nodiscard]] Pass rounded_pass(const StepReplay& step, double loss_scale) const;

  /// Leaves out the parameters that are frozen at this step.
  void drop_frozen(int step, NamedValues& gradient) const;

  const Launch& launch_;
  const Oracle& oracle_;
  NamedValues initial_weights_;
  Values target_counts_;
  std::vector<StepReplay> steps_;
};

Ids ids_of(const std::vector<Share>& shares);

/// All their samples as one batch, of weight 1.
WeightedBatch merged(const std::vector<Share>& shares);

}  // namespace rankcheck
