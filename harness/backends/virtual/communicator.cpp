#include "harness/backends/virtual/communicator.h"

#include <ATen/ops/scalar_tensor.h>
#include <c10/core/InferenceMode.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <numeric>
#include <sstream>

#include "harness/backends/virtual/defects.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/operands.h"

namespace rankcheck::virtual_gpus {
namespace {

using c10::ivalue::Future;

constexpr Tags kGroupTags{.introduction = 0, .connection = 1, .data = 2};
constexpr Tags kPairTags{.introduction = 3, .connection = 4, .data = 5};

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

/// Blocks until each of `peers` has named its device too.
void compare_devices(c10d::Backend& gloo, c10::Device device, const std::vector<int>& peers,
                     int tag) {
  const at::Tensor own = at::scalar_tensor(physical_index(device), at::kInt);
  std::map<int, at::Tensor> answers;
  std::vector<Transfer> introductions;
  for (const int peer : peers) {
    if (peer == gloo.getRank()) continue;
    answers[peer] = at::scalar_tensor(-1, at::kInt);
    introductions.push_back({.direction = Direction::send, .peer = peer, .tensor = own});
    introductions.push_back(
        {.direction = Direction::receive, .peer = peer, .tensor = answers[peer]});
  }
  transfer_together(gloo, introductions, tag);
  std::map<int, int> devices{{gloo.getRank(), own.item<int>()}};
  for (const auto& [peer, answer] : answers) devices[peer] = answer.item<int>();
  refuse_duplicates(devices);
}

}  // namespace

void Communicator::bind(c10::Device device) {
  const std::scoped_lock group_lock(group_mutex_);
  join(device);
  const std::scoped_lock state_lock(state_mutex_);
  bound_device_ = device;
}

std::optional<c10::Device> Communicator::used_device() {
  const std::scoped_lock lock(state_mutex_);
  return used_device_;
}

WorkPtr Communicator::run(std::optional<c10::Device> device, Tensors results, bool async,
                          const std::function<Exchange()>& start) {
  std::unique_lock lock(group_mutex_);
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

void Communicator::mark_connected(c10::Device device, Direction direction, int peer) {
  const std::scoped_lock lock(group_mutex_);
  join(device).mark_connected(direction, peer);
}

WorkPtr Communicator::transfer(const Transfer& transfer) {
  TORCH_CHECK_WITH(DistBackendError, 0 <= transfer.peer && transfer.peer < gloo_->getSize(),
                   "NCCL error: invalid argument. The peer ", transfer.peer, " is not among the ",
                   gloo_->getSize(), " ranks");
  std::unique_lock state_lock(state_mutex_);
  if (open_batch_) {
    TORCH_CHECK(
        open_batch_->empty() || open_batch_->front().tensor.device() == transfer.tensor.device(),
        "Expected all tensors to be on the same device within a batch of transfers");
    open_batch_->push_back(transfer);
    return nullptr;
  }
  const bool is_bound = bound_device_.has_value();
  state_lock.unlock();
  if (!is_bound) return enqueue_on_pair(transfer);
  const std::scoped_lock group_lock(group_mutex_);
  return enqueue_on_group({transfer});
}

void Communicator::start_batch() {
  const std::scoped_lock lock(state_mutex_);
  open_batch_.emplace();
}

/// Collectives within a batch have started already, so the work covers them too.
WorkPtr Communicator::end_batch() {
  std::unique_lock state_lock(state_mutex_);
  const auto batch = std::exchange(open_batch_, std::nullopt).value_or(std::vector<Transfer>());
  state_lock.unlock();
  const std::scoped_lock group_lock(group_mutex_);
  if (!batch.empty()) return enqueue_on_group(batch);
  return previous_ ? work_of({}, previous_) : nullptr;
}

void Communicator::drain() {
  std::unique_lock state_lock(state_mutex_);
  std::vector<Pair*> pairs;
  pairs.reserve(pairs_.size());
  for (auto& [peer, pair] : pairs_) pairs.push_back(&pair);
  state_lock.unlock();
  for (Pair* pair : pairs) {
    const std::scoped_lock lock(pair->mutex);
    if (pair->previous) pair->previous->wait();
  }
  const std::scoped_lock lock(group_mutex_);
  if (previous_) previous_->wait();
}

/// NCCL has a communicator for each device that a rank uses, and makes it with all the other ranks.
/// So a rank that changes device alone waits here for ever, as it does on real GPUs.
TransferQueue& Communicator::join(c10::Device device) {
  if (const auto found = joined_devices_.find(device.index()); found != joined_devices_.end()) {
    return found->second;
  }
  note_use(device);
  std::vector<int> ranks(static_cast<std::size_t>(gloo_->getSize()));
  std::iota(ranks.begin(), ranks.end(), 0);
  compare_devices(*gloo_, device, ranks, kGroupTags.introduction);
  return joined_devices_.try_emplace(device.index(), gloo_, kGroupTags).first->second;
}

WorkPtr Communicator::enqueue_on_group(const std::vector<Transfer>& batch) {
  previous_ = join(batch.front().tensor.device()).enqueue(batch, previous_);
  return work_of(batch, previous_);
}

WorkPtr Communicator::enqueue_on_pair(const Transfer& transfer) {
  std::unique_lock state_lock(state_mutex_);
  Pair& pair = pairs_[transfer.peer];
  state_lock.unlock();
  const std::scoped_lock lock(pair.mutex);
  if (!pair.queue) {
    note_use(transfer.tensor.device());
    compare_devices(*gloo_, transfer.tensor.device(), {transfer.peer}, kPairTags.introduction);
    pair.queue.emplace(gloo_, kPairTags);
  }
  pair.previous = pair.queue->enqueue({transfer}, pair.previous);
  return work_of({transfer}, pair.previous);
}

void Communicator::note_use(c10::Device device) {
  const std::scoped_lock lock(state_mutex_);
  TORCH_CHECK_WITH(DistBackendError, bound_device_.value_or(device) == device,
                   "Tensor found on device ", device, " but backend constrained to ",
                   bound_device_.value_or(device));
  if (!used_device_ || device.index() < used_device_->index()) used_device_ = device;
}

}  // namespace rankcheck::virtual_gpus
