// The reference trainer with a choice of faults. It is an executable of its own, so that the sound
// trainer's holds none of this code.
#include "scenarios/faults/faults.h"

int main(int argc, char** argv) {
  using namespace reference::faults;
  Faults all;
  for (const auto table :
       {scaled_loss_faults, non_scalar_dp_loss_faults, cpu_metric_all_reduce_faults,
        rank_specific_state_faults, fp16_gradient_buckets_faults, scaling_and_schedule_faults,
        gradient_faults, data_parallel_faults, metric_faults, data_faults, hang_and_buffer_faults,
        checkpoint_faults, sharding_faults, disruption_faults, split_layer_faults, pipeline_faults,
        split_weight_faults}) {
    all.merge(table());
  }
  return rankcheck::serve(argc, argv, reference::description(), all);
}
