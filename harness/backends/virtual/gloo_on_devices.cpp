#include "harness/backends/virtual/gloo_on_devices.h"

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "harness/backends/virtual/communicator.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/operands.h"
#include "harness/backends/virtual/twins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using Lists = std::vector<Tensors>;

Tensor twins_of(const Tensor& tensor) { return on_host(tensor); }
Tensors twins_of(const Tensors& tensors) { return c10::fmap(tensors, on_host); }
Lists twins_of(const Lists& lists) {
  return c10::fmap(lists, [](const Tensors& tensors) { return twins_of(tensors); });
}

Tensors results_of(const Tensor& output) { return {output}; }
Tensors results_of(const Tensors& outputs) { return outputs; }
Tensors results_of(const Lists& outputs) { return outputs.empty() ? Tensors() : outputs[0]; }

/// It has no `send` or `recv`: Gloo's do not take tensors on a GPU.
class GlooOnDevices final : public c10d::Backend {
 public:
  explicit GlooOnDevices(const c10::intrusive_ptr<Backend>& gloo)
      : Backend(gloo->getRank(), gloo->getSize()), communicator_(gloo) {}

  const std::string getBackendName() const override { return "gloo"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return gloo().getBackendOptions(); }
  void setTimeout(std::chrono::milliseconds timeout) override { gloo().setTimeout(timeout); }
  std::uint64_t getSequenceNumberForGroup() override { return gloo().getSequenceNumberForGroup(); }

  bool supportsSplitting() const override { return gloo().supportsSplitting(); }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    // The same Gloo backend is split over the same store for the host's tensors.
    const auto part =
        gloo().split(c10::make_intrusive<c10d::PrefixStore>("devices", store), ranks, options);
    if (!part) return nullptr;
    return c10::make_intrusive<GlooOnDevices>(part);
  }

  WorkPtr barrier(const c10d::BarrierOptions& o) override { return gloo().barrier(o); }
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& o) override {
    return in_place(&Backend::broadcast, tensors, o);
  }
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& o) override {
    return in_place(&Backend::allreduce, tensors, o);
  }
  WorkPtr allreduce_sparse(Tensors& /*tensors*/, const c10d::AllreduceOptions& /*o*/) override {
    unsupported("a sparse all-reduce over Gloo");
  }
  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& o) override {
    return in_place(&Backend::allreduce_coalesced, tensors, o);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& o) override {
    return in_place(&Backend::reduce, tensors, o);
  }
  WorkPtr allgather(Lists& out, Tensors& in, const c10d::AllgatherOptions& o) override {
    return out_of_place(&Backend::allgather, out, in, o);
  }
  WorkPtr _allgather_base(Tensor& out, Tensor& in, const c10d::AllgatherOptions& o) override {
    return out_of_place(&Backend::_allgather_base, out, in, o);
  }
  WorkPtr gather(Lists& out, Tensors& in, const c10d::GatherOptions& o) override {
    return out_of_place(&Backend::gather, out, in, o);
  }
  WorkPtr scatter(Tensors& out, Lists& in, const c10d::ScatterOptions& o) override {
    return out_of_place(&Backend::scatter, out, in, o);
  }
  WorkPtr alltoall_base(Tensor& out, Tensor& in, std::vector<std::int64_t>& out_splits,
                        std::vector<std::int64_t>& in_splits,
                        const c10d::AllToAllOptions& o) override {
    return out_of_place(&Backend::alltoall_base, out, in, out_splits, in_splits, o);
  }
  WorkPtr alltoall(Tensors& /*out*/, Tensors& /*in*/, const c10d::AllToAllOptions& /*o*/) override {
    unsupported("an all-to-all of lists over Gloo");
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& /*out*/, Tensors& /*in*/,
                                          const c10d::AllgatherOptions& /*o*/) override {
    unsupported("a coalesced all-gather over Gloo");
  }
  WorkPtr reduce_scatter(Tensors& /*out*/, Lists& /*in*/,
                         const c10d::ReduceScatterOptions& /*o*/) override {
    unsupported(kReduceScatter);
  }
  WorkPtr _reduce_scatter_base(Tensor& /*out*/, Tensor& /*in*/,
                               const c10d::ReduceScatterOptions& /*o*/) override {
    unsupported(kReduceScatter);
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& /*out*/, Tensors& /*in*/,
                                          const c10d::ReduceScatterOptions& /*o*/) override {
    unsupported(kReduceScatter);
  }

 private:
  /// Gloo's work for these has no future to follow.
  static constexpr const char* kReduceScatter = "a reduce-scatter over Gloo";

  Backend& gloo() const { return communicator_.gloo(); }

  WorkPtr in_place(auto method, Tensors& tensors, const auto& options) {
    Tensors twins = twins_of(tensors);
    return follow(tensors, [&] { return (gloo().*method)(twins, options); });
  }

  WorkPtr out_of_place(auto method, auto& output, auto& input, auto&... rest) {
    auto output_twins = twins_of(output);
    auto input_twins = twins_of(input);
    return follow(results_of(output),
                  [&] { return (gloo().*method)(output_twins, input_twins, rest...); });
  }

  WorkPtr follow(const Tensors& results, const std::function<WorkPtr()>& start) {
    return communicator_.run(std::nullopt, results, /*async=*/true,
                             [&] { return Exchange{.work = start()}; });
  }

  Communicator communicator_;
};

}  // namespace

void adapt_gloo(c10d::ProcessGroup& group) {
  const auto devices = group.getDeviceTypes();
  if (std::ranges::find(devices, c10::Device(c10::kCUDA)) == devices.end()) return;
  const auto backend = group.getBackend(c10::kCUDA);
  if (backend->getBackendName() != "gloo") return;
  group.setBackend(c10::kCUDA, c10d::ProcessGroup::CUSTOM,
                   c10::make_intrusive<GlooOnDevices>(backend));
}

}  // namespace rankcheck::virtual_gpus
