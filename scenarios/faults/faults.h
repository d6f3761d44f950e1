// Real defects, each put back into the reference trainer by replacing or wrapping a part of it.
//
// A fault re-creates the mechanism and leaves the consequences to LibTorch, the backend and the
// arithmetic. Its scenario's file tells its story, and says where it shows.
#pragma once

#include <memory>
#include <utility>

#include "harness/rank/serve.h"
#include "reference_trainer/trainer.h"

namespace reference::faults {

/// By the fault's name, what a rank runs in place of the sound trainer.
using Faults = rankcheck::FaultyTrainers;

/// The reference trainer with another factory for one part.
template <typename Slot, typename Replacement>
Faults::mapped_type replacing(Slot Parts::* part, Replacement replacement) {
  return [=](rankcheck::Session& session) {
    Parts parts;
    parts.*part = replacement;
    train(session, parts);
  };
}

/// As `make<Part>`, for a part that another one needs: it also points `made` at it.
template <typename Part, typename Base>
auto make_and_share(Base*& made) {
  return [&made]<typename... Arguments>(Arguments&&... arguments) {
    auto part = make<Part>(std::forward<Arguments>(arguments)...);
    made = part.get();
    return part;
  };
}

/// An evaluator whose "val_loss" is a `Loss`.
template <typename Loss>
class WithLossMetric : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] Metrics make_metrics() const override {
    Metrics metrics = Evaluator::make_metrics();
    metrics["val_loss"] = std::make_unique<Loss>(world().device());
    return metrics;
  }
};

// One table for each source file.
Faults scaled_loss_faults();
Faults non_scalar_dp_loss_faults();
Faults cpu_metric_all_reduce_faults();
Faults rank_specific_state_faults();
Faults fp16_gradient_buckets_faults();
Faults scaling_and_schedule_faults();
Faults gradient_faults();
Faults data_parallel_faults();
Faults metric_faults();
Faults data_faults();
Faults hang_and_buffer_faults();
Faults checkpoint_faults();
Faults sharding_faults();
Faults disruption_faults();
Faults split_layer_faults();
Faults pipeline_faults();
Faults split_weight_faults();

}  // namespace reference::faults
