#include "harness/backends/virtual/communicator.h"

#include <ATen/ops/scalar_tensor.h>
#include <c10/core/InferenceMode.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <sstream>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/operands.h"

namespace rankcheck::virtual_gpus {
namespace {

using c10::ivalue::Future;
using FuturePtr = c10::intrusive_ptr<Future>;

/// Gloo's tags, which keep the caller's transfers apart from the introductions.
enum Tag : std::uint8_t { kTransferTag, kGroupTag, kPairTag };

/// The machine's number for a device. A process that sets CUDA_VISIBLE_DEVICES counts from 0.
int physical_index(c10::Device device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(visible == nullptr ? "" : visible);
  int number = 0;
  for (int index = 0; list >> number; ++index, list.ignore()) {
    if (index == device.index()) return number;
  }
  return device.index();
}

/// Two ranks tell each other their devices.
class Introduction {
 public:
  Introduction(c10d::Backend& gloo, c10::Device device, int peer, Tag tag)
      : mine_{at::scalar_tensor(physical_index(device), at::kInt)},
        theirs_{at::scalar_tensor(-1, at::kInt)},
        sent_(gloo.send(mine_, peer, tag)),
        received_(gloo.recv(theirs_, peer, tag)) {}

  /// Blocks until the peer has introduced itself too.
  int peer_device() {
    sent_->wait();
    received_->wait();
    return theirs_[0].item<int>();
  }

 private:
  Tensors mine_;
  Tensors theirs_;
  WorkPtr sent_;
  WorkPtr received_;
};

/// Takes each rank's device index.
void refuse_duplicates(const std::map<int, int>& devices) {
  std::map<int, int> owners;
  for (const auto& [rank, index] : devices) {
    const auto [owner, is_first] = owners.emplace(index, rank);
    TORCH_CHECK_WITH(DistBackendError, is_first,
                     "NCCL error: invalid usage. Duplicate GPU detected : rank ", owner->second,
                     " and rank ", rank, " both on CUDA device ", index);
  }
}

/// Gloo's own work has host tensors for results, and the Reducer copies gradients out of those.
class CollectiveWork final : public c10d::Work {
 public:
  CollectiveWork(WorkPtr gloo, Future& delivered, Tensors results)
      : Work(-1, gloo->retrieveOpType()),
        gloo_(std::move(gloo)),
        results_(std::move(results)),
        future_(delivered.then(
            [results = results_](Future& done) {
              done.value();  // Rethrows Gloo's error.
              return c10::IValue(results);
            },
            c10::ListType::ofTensors())) {}

  bool isCompleted() override { return future_->completed(); }
  [[nodiscard]] bool isSuccess() const override { return !future_->hasError(); }
  [[nodiscard]] std::exception_ptr exception() const override { return future_->exception_ptr(); }
  Tensors result() override { return results_; }
  FuturePtr getFuture() override { return future_; }
  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout != kNoTimeout) gloo_->wait(timeout);
    future_->waitAndThrow();
    return true;
  }

 private:
  WorkPtr gloo_;
  Tensors results_;
  FuturePtr future_;
};

/// Gloo's transfers complete only inside `wait`, and a second `wait` would block for ever.
class TransferWork final : public c10d::Work {
 public:
  TransferWork(WorkPtr gloo, at::Tensor tensor, std::function<void()> on_end)
      : Work(-1, gloo->retrieveOpType()),
        gloo_(std::move(gloo)),
        tensor_(std::move(tensor)),
        on_end_(std::move(on_end)) {}

  Tensors result() override { return {tensor_}; }
  bool wait(std::chrono::milliseconds timeout) override {
    if (isCompleted()) return Work::wait(timeout);
    try {
      gloo_->wait(timeout);
      on_end_();
    } catch (...) {
      finishAndThrow(std::current_exception());
    }
    finish();
    return true;
  }

 private:
  WorkPtr gloo_;
  at::Tensor tensor_;
  std::function<void()> on_end_;
};

}  // namespace

WorkPtr Communicator::run(std::optional<c10::Device> device, Tensors results, bool async,
                          const std::function<Exchange()>& start) {
  std::unique_lock lock(collective_mutex_);
  if (previous_) previous_->waitAndThrow();
  if (device) join(*device);
  const DeliveryDefects defects(results, /*sender=*/std::nullopt);
  Exchange exchange = start();
  previous_ = exchange.work->getFuture()->then(
      [deliver = std::move(exchange.deliver), defects](Future& done) {
        done.value();  // Rethrows Gloo's error.
        // The caller's tensors may be inference tensors, and this may be Gloo's thread.
        const c10::InferenceMode may_write_any_tensor;
        deliver();
        defects.strike();
        return c10::IValue();
      },
      c10::NoneType::get());
  add_running_collective(previous_);
  WorkPtr work = c10::make_intrusive<CollectiveWork>(exchange.work, *previous_, std::move(results));
  lock.unlock();

  if (async) return work;
  work->wait();
  return nullptr;
}

/// NCCL has a communicator for each device that a rank uses, and makes it with all the other ranks.
/// So a rank that changes device alone waits here for ever, as it does on real GPUs.
void Communicator::join(c10::Device device) {
  if (joined_devices_.contains(device.index())) return;
  std::map<int, Introduction> introductions;
  for (int peer = 0; peer < gloo_->getSize(); ++peer) {
    if (peer != gloo_->getRank()) introductions.try_emplace(peer, *gloo_, device, peer, kGroupTag);
  }
  std::map<int, int> devices{{gloo_->getRank(), physical_index(device)}};
  for (auto& [peer, introduction] : introductions) devices[peer] = introduction.peer_device();
  refuse_duplicates(devices);
  joined_devices_.insert(device.index());
}

WorkPtr Communicator::send(const at::Tensor& tensor, int peer) {
  Tensors bytes{bytes_of(tensor)};
  return track_transfer(gloo_->send(bytes, peer, kTransferTag), tensor, peer, {});
}

WorkPtr Communicator::receive(const at::Tensor& tensor, int peer) {
  Tensors bytes{bytes_of(tensor)};
  const DeliveryDefects defects({tensor}, peer);
  return track_transfer(gloo_->recv(bytes, peer, kTransferTag), tensor, peer, defects);
}

/// A pair's devices are compared when its first transfer is awaited. Blocking any earlier would
/// deadlock a ring of ranks that batch their sends and receives.
WorkPtr Communicator::track_transfer(WorkPtr transfer, const at::Tensor& tensor, int peer,
                                     const DeliveryDefects& defects) {
  const std::scoped_lock lock(transfer_mutex_);
  std::function<void()> check_devices = [] {};
  if (joined_peers_.insert(peer).second) {
    check_devices = [introduction = Introduction(*gloo_, tensor.device(), peer, kPairTag), peer,
                     rank = gloo_->getRank(), index = physical_index(tensor.device())]() mutable {
      refuse_duplicates({{rank, index}, {peer, introduction.peer_device()}});
    };
  }
  const auto on_end = [=] {
    check_devices();
    defects.strike();
  };
  std::erase_if(unfinished_transfers_, [](const WorkPtr& work) { return work->isCompleted(); });
  return unfinished_transfers_.emplace_back(
      c10::make_intrusive<TransferWork>(std::move(transfer), tensor, on_end));
}

}  // namespace rankcheck::virtual_gpus
