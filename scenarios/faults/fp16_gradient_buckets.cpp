// The faults of fp16-gradient-buckets.
#include <ATen/ATen.h>

#include "reference_trainer/flat.h"
#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

using rankcheck::NamedTensors;

/// Flattens a bucket on the assumption that every parameter in it has a gradient.
class AssumesGradients : public Reducer {
 public:
  using Reducer::Reducer;

 protected:
  [[nodiscard]] at::Tensor pack(const std::vector<at::Tensor>& parameters) const override {
    std::vector<at::Tensor> pieces;
    pieces.reserve(parameters.size() + 1);
    for (const at::Tensor& parameter : parameters) pieces.push_back(parameter.grad());
    pieces.push_back(at::ones(std::ssize(parameters), parameters.front().options()));
    return flatten(pieces) / world().size();
  }
};

/// Sums and then divides: the same mean, as long as the sum fits.
class DividesLast : public Reducer {
 public:
  using Reducer::Reducer;

 protected:
  [[nodiscard]] at::Tensor pack(const std::vector<at::Tensor>& parameters) const override {
    return lay_out(parameters);
  }

  void unpack(const at::Tensor& sum, const std::vector<at::Tensor>& parameters) const override {
    Reducer::unpack(sum / world().size(), parameters);
  }
};

NamedTensors without(const NamedTensors& parameters, const std::string& name) {
  NamedTensors rest = parameters;
  if (rest.contains(name)) rest.erase(name);
  return rest;
}

/// PyTorch's reducer without `find_unused_parameters`: a bucket leaves when all of its hooks have
/// run, or never. Its user has found the parameter that is always unused, and left that one out.
class AwaitsEveryHook : public Reducer {
 public:
  AwaitsEveryHook(const NamedTensors& parameters, const World& world)
      : Reducer(without(parameters, "unused.weight"), world) {}

  void prepare(const at::Tensor& /*loss*/) override {
    await([](const at::Tensor& /*parameter*/) { return true; });
  }

  void finish() override { receive(); }
};

/// Going distributed swaps in a sampler that shuffles by default, whatever the old one did.
class ShufflesWhenDistributed : public Sampler {
 public:
  using Sampler::Sampler;

 protected:
  [[nodiscard]] Rows order(int epoch) const override {
    const bool distributed = job().strategy == rankcheck::Strategy::ddp;
    return distributed ? shuffled_order(epoch) : Sampler::order(epoch);
  }
};

}  // namespace

Faults fp16_gradient_buckets_faults() {
  return {
      {"undefined-bucket-gradient", replacing(&Parts::reducer, make<AssumesGradients>)},
      {"bucket-sum", replacing(&Parts::reducer, make<DividesLast>)},
      {"rank-local-unused", replacing(&Parts::reducer, make<AwaitsEveryHook>)},
      {"shuffled-text", replacing(&Parts::sampler, make<ShufflesWhenDistributed>)},
      // The loop goes on calling the bare model, not the wrapper that would scatter the batch.
      {"one-busy-device", replacing(&Parts::data_parallel, make<Strategy>)},
  };
}

}  // namespace reference::faults
