#include "harness/backends/virtual/nccl_backend.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "harness/backends/gloo.h"
#include "harness/backends/torch_release.h"
#include "harness/backends/virtual/communicator.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/exchanges.h"
#include "harness/backends/virtual/operands.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;

/// Each method makes the checks of its namesake in ProcessGroupNCCL, and no others. Where torch
/// 2.14 has renamed a method, its new name forwards to the old one that is overridden here.
class VirtualNccl final : public c10d::Backend {
 public:
  explicit VirtualNccl(const Rendezvous& rendezvous)
      : Backend(rendezvous.rank, rendezvous.size),
        address_(rendezvous.address),
        communicator_(connect_gloo_backend(rendezvous)) {}

  const std::string getBackendName() const override { return "nccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return gloo().getBackendOptions(); }
  void setTimeout(std::chrono::milliseconds timeout) override { gloo().setTimeout(timeout); }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return gloo().getSequenceNumberForGroup(); }

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { communicator_.start_batch(); }
  WorkPtr endCoalescing() override { return communicator_.end_batch(); }
  void shutdown() override { communicator_.drain(); }

  /// c10d connects a group at once, given a `device_id`, only if it can split.
  bool supportsSplitting() const override { return true; }
  void eagerConnectSingleDevice(c10::Device device) override { communicator_.bind(device); }

  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    const auto own = std::ranges::find(ranks, rank_);
    if (own == ranks.end()) return nullptr;
    // A Gloo backend of the same group is split over the same store.
    const auto part = c10::make_intrusive<VirtualNccl>(
        Rendezvous{.store = c10::make_intrusive<c10d::PrefixStore>(getBackendName(), store),
                   .rank = static_cast<int>(own - ranks.begin()),
                   .size = static_cast<int>(ranks.size()),
                   .address = address_,
                   .timeout = options->timeout});
    part->getBackendOptions()->global_ranks_in_group =
        c10::fmap(ranks, [&](int rank) { return global_rank_of(rank); });
    if (const auto bound = getBoundDeviceId()) part->eagerConnectSingleDevice(*bound);
    return part;
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const Tensor tensor = as_real(only_tensor(tensors));
    check_contiguous(tensor);
    return communicator_.run(tensor.device(), tensors, options.asyncOp, [&] {
      return exchanges::broadcast(gloo(), tensor, options.rootRank);
    });
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const Tensor tensor = as_real(only_tensor(tensors), options.reduceOp);
    check_contiguous(tensor);
    return communicator_.run(tensor.device(), tensors, options.asyncOp, [&] {
      return exchanges::all_reduce(gloo(), tensor, options.reduceOp);
    });
  }

  WorkPtr allreduce_sparse(Tensors& /*tensors*/,
                           const c10d::AllreduceOptions& /*options*/) override {
    TORCH_CHECK(
        false,
        "NCCL does not support all_reduce with sparse tensors. Please use dense tensors instead.");
  }

  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    check_coalescible(tensors);
    return run_each(tensors, options.asyncOp, [&](std::size_t i) {
      return exchanges::all_reduce(gloo(), tensors[i], options.reduceOp);
    });
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const Tensor tensor = as_real(only_tensor(tensors), options.reduceOp);
    check_contiguous(tensor);
    return communicator_.run(tensor.device(), tensors, options.asyncOp, [&] {
      return exchanges::reduce(gloo(), tensor, options.reduceOp, options.rootRank);
    });
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    const Tensor& input = only_tensor(inputs);
    check_contiguous(input);
    return communicator_.run(input.device(), outputs.at(0), options.asyncOp,
                             [&] { return exchanges::all_gather(gloo(), outputs[0], input); });
  }

  WorkPtr _allgather_base(Tensor& output, Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    check_contiguous(input);
    check_contiguous(output);
    TORCH_CHECK_TYPE(input.dtype() == output.dtype(),
                     "output tensor must have the same type as input tensor");
    TORCH_CHECK_VALUE(input.numel() * size_ == output.numel(),
                      "output tensor size must be equal to world_size times input tensor size");
    return communicator_.run(input.device(), {output}, options.asyncOp,
                             [&] { return exchanges::all_gather(gloo(), output, input); });
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    return run_each(outputs, options.asyncOp, [&](std::size_t i) {
      return exchanges::all_gather(gloo(), outputs[i], inputs.at(i));
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    const Tensor& output = only_tensor(outputs);
    check_contiguous(output);
    return communicator_.run(output.device(), outputs, options.asyncOp, [&] {
      return exchanges::reduce_scatter(gloo(), output, inputs.at(0), options.reduceOp);
    });
  }

  WorkPtr _reduce_scatter_base(Tensor& output, Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    TORCH_CHECK_TYPE(input.dtype() == output.dtype(),
                     "input tensor must be the same type as the output tensor.");
    TORCH_CHECK_VALUE(input.numel() == output.numel() * size_,
                      "input tensor must be the same size as output size times world size");
    check_on_device(input);  // ProcessGroupNCCL does not check, and fails later.
    return communicator_.run(input.device(), {output}, options.asyncOp, [&] {
      return exchanges::reduce_scatter(gloo(), output, input, options.reduceOp);
    });
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    return run_each(outputs, options.asyncOp, [&](std::size_t i) {
      return exchanges::reduce_scatter(gloo(), outputs[i], inputs.at(i), options.reduceOp);
    });
  }

  WorkPtr gather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override {
    const Tensor& input = only_tensor(inputs);
    check_contiguous(input);
    const Tensors list = check_root_list("gather", outputs, input, options.rootRank, rank_, size_);
    connect_with_root(input.device(), options.rootRank, Direction::receive, Direction::send);
    return communicator_.run(input.device(), list, options.asyncOp, [&] {
      return exchanges::gather(gloo(), list, input, options.rootRank);
    });
  }

#if RANKCHECK_TORCH_RELEASE >= 214
  WorkPtr gather_single(Tensor& /*output*/, Tensor& /*input*/,
                        const c10d::GatherOptions& /*options*/) override {
    unsupported("gather_single");
  }
#endif

  WorkPtr scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                  const c10d::ScatterOptions& options) override {
    const Tensor& output = only_tensor(outputs);
    const Tensors list = check_root_list("scatter", inputs, output, options.rootRank, rank_, size_);
    connect_with_root(output.device(), options.rootRank, Direction::send, Direction::receive);
    return communicator_.run(output.device(), outputs, options.asyncOp, [&] {
      return exchanges::scatter(gloo(), output, list, options.rootRank);
    });
  }

  WorkPtr alltoall_base(Tensor& output, Tensor& input, std::vector<std::int64_t>& output_splits,
                        std::vector<std::int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) override {
    check_contiguous(output);
    check_contiguous(input);
    connect_with_all(input.device(), {Direction::send, Direction::receive});
    return communicator_.run(input.device(), {output}, options.asyncOp, [&] {
      return exchanges::all_to_all(gloo(), output, input, output_splits, input_splits);
    });
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    const c10::Device device = outputs.at(0).device();
    for (const Tensors& list : {outputs, inputs}) {
      for (const Tensor& tensor : list) {
        check_contiguous(tensor);
        TORCH_CHECK(tensor.device() == device, "Tensors must be on the same device");
      }
    }
    connect_with_all(device, {Direction::send, Direction::receive});
    return communicator_.run(device, outputs, options.asyncOp,
                             [&] { return exchanges::all_to_all(gloo(), outputs, inputs); });
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return communicator_.run(barrier_device(options), {}, options.asyncOp,
                             [&] { return Exchange{.work = gloo().barrier()}; });
  }

  WorkPtr send(Tensors& tensors, int peer, int /*tag*/) override {
    check_transferable(only_tensor(tensors));
    return communicator_.transfer(
        {.direction = Direction::send, .peer = peer, .tensor = tensors[0]});
  }

  WorkPtr recv(Tensors& tensors, int peer, int /*tag*/) override {
    check_transferable(only_tensor(tensors));
    return communicator_.transfer(
        {.direction = Direction::receive, .peer = peer, .tensor = tensors[0]});
  }

 private:
  c10d::Backend& gloo() const { return communicator_.gloo(); }

  [[nodiscard]] std::uint64_t global_rank_of(int rank) const {
    const auto index = static_cast<std::uint64_t>(rank);
    const std::vector<std::uint64_t> members = gloo().getBackendOptions()->global_ranks_in_group;
    return members.empty() ? index : members.at(index);
  }

  /// A barrier is an all-reduce, so it needs a device. The last resort is a guess from the rank.
  c10::Device barrier_device(const c10d::BarrierOptions& options) {
    if (!options.device_ids.empty()) return device(static_cast<int>(options.device_ids[0]));
    if (const auto bound = getBoundDeviceId()) return *bound;
    if (const auto used = communicator_.used_device()) return *used;
    return device(static_cast<int>(global_rank_of(rank_)) % device_count());
  }

  void connect_with_all(c10::Device device, std::initializer_list<Direction> directions) {
    for (int peer = 0; peer < size_; ++peer) {
      for (const Direction each : directions) communicator_.mark_connected(device, each, peer);
    }
  }

  void connect_with_root(c10::Device device, std::int64_t root, Direction on_root,
                         Direction on_others) {
    if (rank_ == root) {
      connect_with_all(device, {on_root});
    } else {
      communicator_.mark_connected(device, on_others, static_cast<int>(root));
    }
  }

  /// A coalesced collective is one plain collective for each result. The last work stands for all.
  WorkPtr run_each(const Tensors& results, bool async,
                   const std::function<Exchange(std::size_t)>& start) {
    WorkPtr work;
    for (std::size_t i = 0; i < results.size(); ++i) {
      work = communicator_.run(results[0].device(), results, async, [&] { return start(i); });
    }
    return work;
  }

  std::string address_;
  Communicator communicator_;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect_nccl_backend(const Rendezvous& rendezvous) {
  return c10::make_intrusive<VirtualNccl>(rendezvous);
}

}  // namespace rankcheck::virtual_gpus
