#include "harness/backends/virtual/transfers.h"

#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "harness/backends/virtual/defects.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/operands.h"

namespace rankcheck::virtual_gpus {
namespace {

using c10::ivalue::Future;

/// A batch as host bytes. It holds none of the caller's tensors, as releasing one of those on
/// another thread can need Python's lock.
class HostBatch {
 public:
  HostBatch(const std::vector<Transfer>& batch, int rank) {
    for (const auto& [direction, peer, tensor] : batch) {
      if (peer == rank) {
        (direction == Direction::send ? own_sources_ : own_targets_).push_back(bytes_of(tensor));
        continue;
      }
      remote_.push_back({.direction = direction, .peer = peer, .tensor = bytes_of(tensor)});
      if (direction == Direction::receive) defects_.emplace_back(Tensors{tensor}, peer);
    }
    TORCH_CHECK_WITH(DistBackendError, own_sources_.size() <= own_targets_.size(),
                     "NCCL error: invalid usage. Trying to send to self without a matching recv");
    TORCH_CHECK_WITH(DistBackendError, own_targets_.size() <= own_sources_.size(),
                     "NCCL error: invalid usage. Trying to recv to self without a matching send");
    for (std::size_t i = 0; i < own_sources_.size(); ++i) {
      own_targets_[i] = first_bytes(own_targets_[i], own_sources_[i].numel());
    }
  }

  void run(c10d::Backend& gloo, int tag) const {
    const c10::InferenceMode may_write_any_tensor;
    for (std::size_t i = 0; i < own_sources_.size(); ++i) own_targets_[i].copy_(own_sources_[i]);
    transfer_together(gloo, remote_, tag);
    for (const DeliveryDefects& defects : defects_) defects.strike();
  }

 private:
  std::vector<Transfer> remote_;
  std::vector<DeliveryDefects> defects_;
  Tensors own_sources_;  ///< What the rank sends to itself. Gloo has no connection for that.
  Tensors own_targets_;
};

/// Gloo's transfers end only inside `wait`, so a thread does the waiting. It starts when
/// `previous` has ended, and it drops `task` before it reports the end.
FuturePtr run_in_background(std::function<void()> task, const FuturePtr& previous) {
  auto end = c10::make_intrusive<Future>(c10::NoneType::get());
  const auto run = [end, shared = std::make_shared<std::function<void()>>(std::move(task))] {
    try {
      std::exchange(*shared, nullptr)();
    } catch (...) {
      end->setError(std::current_exception());
      return;
    }
    end->markCompleted(c10::IValue());
  };
  if (!previous) {
    std::thread(run).detach();
    return end;
  }
  previous->addCallback([end, run](Future& done) {
    if (done.hasError()) {
      end->setError(done.exception_ptr());
    } else {
      std::thread(run).detach();
    }
  });
  return end;
}

class TransferWork final : public c10d::Work {
 public:
  TransferWork(c10d::OpType type, Tensors results, FuturePtr end)
      : Work(-1, type), results_(std::move(results)), end_(std::move(end)) {}

  bool isCompleted() override { return end_->completed(); }
  [[nodiscard]] bool isSuccess() const override { return !end_->hasError(); }
  [[nodiscard]] std::exception_ptr exception() const override { return end_->exception_ptr(); }
  Tensors result() override { return results_; }

  FuturePtr getFuture() override {
    return end_->then(
        [results = results_](Future& done) {
          done.value();  // Rethrows Gloo's error.
          return c10::IValue(results);
        },
        c10::ListType::ofTensors());
  }

  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout != kNoTimeout) {
      const auto ended = std::make_shared<std::promise<void>>();
      const std::future<void> signal = ended->get_future();
      end_->addCallback([ended](Future& /*done*/) { ended->set_value(); });
      TORCH_CHECK_WITH(DistBackendError, signal.wait_for(timeout) == std::future_status::ready,
                       "Operation timed out!");
    }
    end_->waitAndThrow();
    return true;
  }

 private:
  Tensors results_;
  FuturePtr end_;
};

}  // namespace

void transfer_together(c10d::Backend& gloo, const std::vector<Transfer>& transfers, int tag) {
  std::vector<WorkPtr> works;
  works.reserve(transfers.size());
  for (const auto& [direction, peer, tensor] : transfers) {
    Tensors tensors{tensor};
    works.push_back(direction == Direction::send ? gloo.send(tensors, peer, tag)
                                                 : gloo.recv(tensors, peer, tag));
  }
  // By default a transfer has the timeout that the group was made with, whatever was set since.
  for (const WorkPtr& work : works) work->wait(gloo.getBackendOptions()->timeout);
}

FuturePtr TransferQueue::enqueue(const std::vector<Transfer>& batch, const FuturePtr& previous) {
  HostBatch bytes(batch, gloo_->getRank());
  connect(batch);
  FuturePtr end = run_in_background(
      [bytes = std::move(bytes), gloo = gloo_, tag = tags_.data] { bytes.run(*gloo, tag); },
      previous);
  add_running_collective(end);
  return end;
}

void TransferQueue::connect(const std::vector<Transfer>& batch) {
  std::vector<Transfer> handshakes;
  for (const Transfer& transfer : batch) {
    if (transfer.peer == gloo_->getRank()) continue;
    if (!connected_.emplace(transfer.direction, transfer.peer).second) continue;
    handshakes.push_back(
        {.direction = transfer.direction, .peer = transfer.peer, .tensor = at::zeros({1})});
  }
  transfer_together(*gloo_, handshakes, tags_.connection);
}

WorkPtr work_of(const std::vector<Transfer>& batch, FuturePtr end) {
  c10d::OpType type = c10d::OpType::COALESCED;
  if (batch.size() == 1) {
    type = batch[0].direction == Direction::send ? c10d::OpType::SEND : c10d::OpType::RECV;
  }
  return c10::make_intrusive<TransferWork>(
      type, c10::fmap(batch, [](const Transfer& transfer) { return transfer.tensor; }),
      std::move(end));
}

}  // namespace rankcheck::virtual_gpus
