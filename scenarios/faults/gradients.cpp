// The faults of the gradients family.
#include <ATen/ATen.h>
#include <ATen/ceil_div.h>

#include <memory>
#include <utility>

#include "reference_trainer/flat.h"
#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

using rankcheck::Job;
using rankcheck::Samples;

/// PyTorch's reducer with a step's last backward pass under `no_sync`: the hooks are not armed,
/// and nothing but a hook sends a bucket.
class NotArmedForLastPass : public Reducer {
 public:
  using Reducer::Reducer;

  void prepare(const at::Tensor& /*loss*/) override {}
  void finish() override { receive(); }
};

/// Counts an epoch's steps by integer division, and ends the epoch there.
class RoundsStepsDown : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] int steps_per_epoch() const override {
    return job().training_samples() / job().samples_per_step();
  }
};

/// Divides by the number of the step's micro-batches, whatever each holds.
double equal_weight(const Job& job, const Samples& /*micro_batch*/, const Window& window) {
  const std::int64_t samples_per_pass = std::int64_t{job.data.batch_size} * job.ranks;
  return 1.0 / at::ceil_div(window.samples, samples_per_pass);
}

/// Leaves the division to the model, which was not told what to divide by.
double no_weight(const Job& /*job*/, const Samples& /*micro_batch*/, const Window& /*window*/) {
  return 1;
}

/// Divides by the setting, and not by the number of micro-batches that the step really has.
double configured_weight(const Job& job, const Samples& /*micro_batch*/, const Window& /*window*/) {
  return 1.0 / job.accumulation;
}

/// Divides by this rank's own targets, and leaves the rest to the mean over the ranks.
double own_share(const Job& job, const Samples& micro_batch, const Window& window) {
  std::int64_t own = 0;
  for (const Samples& batch : window.micro_batches) own += batch.target_count();
  return loss_weight(job, micro_batch, window) * window.targets / (own * job.processes());
}

/// Counts each batch's targets after dropping the first, as for labels that are yet to be shifted.
double shifted_count(const Job& job, const Samples& micro_batch, const Window& window) {
  Window miscounted = window;
  miscounted.targets -= std::int64_t{job.ranks} * job.accumulation;
  return loss_weight(job, micro_batch, miscounted);
}

/// Frees the gradients' memory on the way into validation.
class ClearsGradients : public Evaluator {
 public:
  using Evaluator::Evaluator;

  rankcheck::NamedTensors run(rankcheck::Model& model, Strategy& strategy,
                              const std::vector<Samples>& batches) const override {
    model.zero_grad();
    return Evaluator::run(model, strategy, batches);
  }
};

/// PyTorch's reducer without `find_unused_parameters`. The bucket with the unused layer never
/// fills, and holds up those behind it. Nothing looks at that before the optimizer steps.
class WaitsForUnusedLayer : public Reducer {
 public:
  using Reducer::Reducer;

  void prepare(const at::Tensor& /*loss*/) override {
    await([](const at::Tensor& /*parameter*/) { return true; });
  }
  void finish() override { receive(); }
};

/// Copies every part of a bucket back, without asking whether any rank had put something in it.
class UnpacksEverything : public Reducer {
 public:
  using Reducer::Reducer;

 protected:
  void unpack(const at::Tensor& sum, const std::vector<at::Tensor>& parameters) const override {
    const std::vector<at::Tensor> gradients = unflatten(sum, parameters);
    for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].mutable_grad() = gradients[i];
  }
};

/// Gives each name in the state dictionary a tensor of its own, as materialising a model from the
/// meta device does. The optimizer knows only the first.
class MaterializesByName : public DistributedDataParallel {
 public:
  MaterializesByName(const rankcheck::Model& model, const World& world,
                     std::unique_ptr<Reducer> reducer)
      : DistributedDataParallel(model, world, std::move(reducer)), by_name_(weights()) {
    by_name_.insert("decoder.weight", weights()["embedding.weight"].detach().clone());
  }

  c10::IValue run(const Step& step, const Samples& batch) override {
    return step(batch.to(devices().front()), by_name_);
  }

 private:
  rankcheck::NamedTensors by_name_;
};

}  // namespace

Faults gradient_faults() {
  return {
      {"no-sync-on-last", replacing(&Parts::reducer, make<NotArmedForLastPass>)},
      {"mean-of-batch-means", replacing(&Parts::weigh_loss, equal_weight)},
      {"undivided-loss", replacing(&Parts::weigh_loss, no_weight)},
      {"steps-rounded-down", replacing(&Parts::sampler, make<RoundsStepsDown>)},
      {"full-window-divisor", replacing(&Parts::weigh_loss, configured_weight)},
      {"own-token-count", replacing(&Parts::weigh_loss, own_share)},
      {"count-off-by-one", replacing(&Parts::weigh_loss, shifted_count)},
      {"validation-clears-gradients", replacing(&Parts::evaluator, make<ClearsGradients>)},
      {"bucket-never-fills", replacing(&Parts::reducer, make<WaitsForUnusedLayer>)},
      {"zeros-for-unused", replacing(&Parts::reducer, make<UnpacksEverything>)},
      {"untied-copy", replacing(&Parts::distributed, make<MaterializesByName>)},
  };
}

}  // namespace reference::faults
