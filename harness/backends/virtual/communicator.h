// How ProcessGroupNCCL uses NCCL's communicators, over Gloo.
//
// A group has one communicator for its collectives and its batched transfers. It is made at the
// first such call, which blocks until every rank has made one, or at once if the group is bound to
// a device. Unless it is so bound, each pair of ranks has a communicator of its own for transfers
// outside a batch, made in the same way. Making a communicator refuses two ranks on one device,
// and the work on each runs in the order of the calls.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "harness/backends/virtual/transfers.h"

namespace rankcheck::virtual_gpus {

/// A collective that is under way on Gloo.
struct Exchange {
  WorkPtr work;
  /// Runs once `work` has succeeded, to move staged results into the caller's tensors.
  std::function<void()> deliver = [] {};
};

class Communicator {
 public:
  explicit Communicator(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  [[nodiscard]] c10d::Backend& gloo() const { return *gloo_; }

  /// Collective. Connects now, and refuses tensors on any other device from now on.
  void bind(c10::Device device);

  /// The lowest-numbered device that the group has been used with.
  std::optional<c10::Device> used_device();

  /// Calls `start` once the previous work has ended, so `start` may read what that wrote.
  /// The work's value is `results`. As on NCCL, there is no work unless the call is `async`: the
  /// results are then ready on return. `device` is compared with the other ranks', if it is set.
  WorkPtr run(std::optional<c10::Device> device, std::vector<at::Tensor> results, bool async,
              const std::function<Exchange()>& start);

  /// After a collective that NCCL makes of transfers, such as a gather, those need not connect.
  void mark_connected(c10::Device device, Direction direction, int peer);

  /// Within a batch it returns no work: `end_batch` returns one for all.
  WorkPtr transfer(const Transfer& transfer);
  void start_batch();
  WorkPtr end_batch();

  /// Waits for all work that has been queued, whether it succeeds or not.
  void drain();

 private:
  struct Pair {
    std::mutex mutex;  ///< Guards the rest.
    std::optional<TransferQueue> queue;
    FuturePtr previous;
  };

  /// These two need `group_mutex_`.
  TransferQueue& join(c10::Device device);
  WorkPtr enqueue_on_group(const std::vector<Transfer>& batch);

  WorkPtr enqueue_on_pair(const Transfer& transfer);
  /// Before a communicator is made for `device`. Refuses it if the group is bound to another.
  void note_use(c10::Device device);

  c10::intrusive_ptr<c10d::Backend> gloo_;

  std::mutex group_mutex_;  ///< Guards the next two. It is held while a call waits for its peers.
  std::map<c10::DeviceIndex, TransferQueue> joined_devices_;
  FuturePtr previous_;

  std::mutex state_mutex_;  ///< Guards the rest, and is never held for long.
  std::optional<c10::Device> bound_device_;
  std::optional<c10::Device> used_device_;
  std::optional<std::vector<Transfer>> open_batch_;
  std::map<int, Pair> pairs_;  ///< By peer.
};

}  // namespace rankcheck::virtual_gpus
