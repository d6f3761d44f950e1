#include "reference_trainer/step.h"

#include "reference_trainer/precision.h"

namespace reference {

Step make_step(rankcheck::Model& model, rankcheck::Precision precision,
               rankcheck::StepOutput form) {
  return [&model, precision, form](const rankcheck::Samples& batch,
                                   const rankcheck::NamedTensors& weights) -> c10::IValue {
    // Autocast covers the forward pass only. Backward follows the dtypes that forward chose.
    const Autocast autocast(batch.inputs.device().type(), precision);
    const rankcheck::ModelOutput output = model.forward(batch, weights);
    if (form == rankcheck::StepOutput::loss) return output.loss;

    const Dictionary dictionary;
    dictionary.insert("loss", output.loss);
    dictionary.insert("logits", output.logits.detach());
    return dictionary;
  };
}

at::Tensor loss_of(const c10::IValue& output) {
  return output.isTensor() ? output.toTensor() : output.to<Dictionary>().at("loss");
}

at::Tensor logits_of(const c10::IValue& output) { return output.to<Dictionary>().at("logits"); }

// A micro-batch's loss is a mean over its own targets, and micro-batches differ in how many they
// have. Weighting each by its count makes every target count the same. The ranks' results are
// averaged, not summed, so the count is measured against the average rank's.
double loss_weight(const rankcheck::Job& job, const rankcheck::Samples& micro_batch,
                   const Window& window) {
  const int replicas = job.processes() / job.model_ranks();
  const double targets_per_rank = static_cast<double>(window.targets) / replicas;
  return micro_batch.target_count() / targets_per_rank;
}

}  // namespace reference
