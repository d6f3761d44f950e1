// An NCCL communicator's habits, over Gloo: it connects at first use, refuses two ranks on one
// device, and runs collectives in the order of the calls.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "harness/backends/virtual/defects.h"

namespace rankcheck::virtual_gpus {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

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

  /// Calls `start` once the previous collective has ended, so `start` may read what that one wrote.
  /// The work's value is `results`. As on NCCL, there is no work unless the call is `async`: the
  /// results are then ready on return. `device` is compared with the other ranks', if it is set.
  WorkPtr run(std::optional<c10::Device> device, std::vector<at::Tensor> results, bool async,
              const std::function<Exchange()>& start);

  /// Transfers between two ranks match in the order of the calls: NCCL has no tags.
  WorkPtr send(const at::Tensor& tensor, int peer);
  WorkPtr receive(const at::Tensor& tensor, int peer);

 private:
  void join(c10::Device device);
  WorkPtr track_transfer(WorkPtr transfer, const at::Tensor& tensor, int peer,
                         const DeliveryDefects& defects);

  c10::intrusive_ptr<c10d::Backend> gloo_;

  std::mutex collective_mutex_;  ///< Guards the next two.
  std::set<c10::DeviceIndex> joined_devices_;
  c10::intrusive_ptr<c10::ivalue::Future> previous_;

  std::mutex transfer_mutex_;  ///< Guards the next two.
  std::set<int> joined_peers_;
  /// Gloo cancels a transfer whose work is dropped, and NCCL does not.
  std::vector<WorkPtr> unfinished_transfers_;
};

}  // namespace rankcheck::virtual_gpus
