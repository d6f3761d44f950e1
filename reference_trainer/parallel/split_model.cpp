#include "reference_trainer/parallel/split_model.h"

#include <ATen/ATen.h>

#include <vector>

namespace reference {
namespace {

Techniques make_techniques(const rankcheck::Job& job, const Parts& parts, const Mesh& mesh) {
  Techniques made;
  made.tensor =
      (job.parallel->sequence ? parts.sequence_parallel : parts.tensor_parallel)(mesh.tensor);
  made.vocabulary = parts.vocabulary(*made.tensor);
  made.context = parts.context_parallel(mesh.context);
  made.experts = parts.experts(mesh.expert, *made.tensor);
  made.recomputation = parts.recomputation(job, mesh);
  return made;
}

std::vector<Snapshot> all_gather(const Snapshot& own, const World& stages) {
  std::vector<char> bytes = serialize(own);
  const at::Tensor row =
      at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).to(stages.device());
  const at::Tensor sizes = stages.all_gather(row.new_full({}, row.size(0), at::kLong)).cpu();
  const at::Tensor rows = stages.all_gather_uneven(row).cpu();

  std::vector<Snapshot> all;
  const auto* next = static_cast<const char*>(rows.const_data_ptr());
  for (const at::Tensor& size : sizes.unbind()) {
    const char* const first = std::exchange(next, next + size.item<std::int64_t>());
    all.push_back(deserialize({first, next}));
  }
  return all;
}

}  // namespace

SplitModel::SplitModel(rankcheck::Session& session, const Parts& parts, const Mesh& mesh,
                       const Weights& weights, LossScaler& scaler)
    : session_(session),
      mesh_(mesh),
      stage_(session, mesh, weights.parameters(), make_techniques(session.job(), parts, mesh)),
      pipeline_(parts.pipeline(mesh, stage_, scaler)) {}

at::Tensor SplitModel::run(const Window& window) {
  std::vector<MicroBatch> batches;
  batches.reserve(window.micro_batches.size());
  for (const rankcheck::Samples& samples : window.micro_batches) {
    batches.push_back({.samples = samples.to(session_.devices().front()),
                       .weight = loss_weight(session_.job(), samples, window)});
  }
  return pipeline_->run(batches);
}

Snapshot SplitModel::with_all_stages(const Snapshot& own) const {
  if (mesh_.pipeline.size() == 1) return own;
  Snapshot all = own;
  for (Snapshot& stage : all_gather(own, mesh_.pipeline.group())) {
    for (const auto& weight : stage.weights) {
      if (!all.weights.contains(weight.key())) all.weights.insert(weight.key(), *weight);
    }
    all.optimizer.moments.merge(stage.optimizer.moments);
  }
  return all;
}

}  // namespace reference
