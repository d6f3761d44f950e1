// Sends and receives on one NCCL communicator.
//
// NCCL connects each direction between two ranks at its first use, and the host blocks until the
// peer uses that direction too. After that the host only queues work. The transfers of one batch
// run together, and a batch starts when all earlier work on its communicator has ended. A call
// outside a batch is a batch of one, so two ranks that both send first wait for each other.
#pragma once

#include <cstdint>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

namespace rankcheck::virtual_gpus {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

enum class Direction : std::uint8_t { send, receive };

struct Transfer {
  Direction direction;
  int peer;
  at::Tensor tensor;
};

/// Gloo's tags for one communicator. Transfers match only within a communicator, and there in the
/// order of the calls: NCCL has no tags.
struct Tags {
  int introduction;
  int connection;
  int data;
};

/// Moves host tensors over Gloo, and blocks. All are posted before any is awaited, so their order
/// cannot deadlock. A send ends only once the peer has posted its receive.
void transfer_together(c10d::Backend& gloo, const std::vector<Transfer>& transfers, int tag);

/// It is not safe for several threads at once.
class TransferQueue {
 public:
  TransferQueue(c10::intrusive_ptr<c10d::Backend> gloo, Tags tags)
      : gloo_(std::move(gloo)), tags_(tags) {}

  /// For the collectives that NCCL makes of transfers.
  void mark_connected(Direction direction, int peer) { connected_.emplace(direction, peer); }

  /// Blocks until the batch's directions are connected. The batch then runs in the background, once
  /// `previous`, which may be null, has ended. Returns its own end.
  FuturePtr enqueue(const std::vector<Transfer>& batch, const FuturePtr& previous);

 private:
  void connect(const std::vector<Transfer>& batch);

  c10::intrusive_ptr<c10d::Backend> gloo_;
  Tags tags_;
  std::set<std::pair<Direction, int>> connected_;
};

/// What the caller of `batch` holds, given the batch's end. Dropping it cancels nothing.
WorkPtr work_of(const std::vector<Transfer>& batch, FuturePtr end);

}  // namespace rankcheck::virtual_gpus
