// Where this process stands among its peers, and how it talks to them.
#pragma once

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

namespace reference {

/// A number of rows for each rank.
using Counts = std::vector<std::int64_t>;

/// `first`, `first + stride` and so on.
std::vector<int> spaced_ranks(int first, int count, int stride);

/// A process group, and the devices that this member of it drives.
///
/// A collective is matched with its peers' by order alone. So every rank makes the same calls in
/// the same order, with the same shapes and dtypes, whether or not it has anything to contribute.
/// Operands must be on `device()`: NCCL cannot read host memory.
class World {
 public:
  World(c10::intrusive_ptr<c10d::ProcessGroup> group, std::vector<at::Device> devices);

  [[nodiscard]] int rank() const { return group_->getRank(); }
  [[nodiscard]] int size() const { return group_->getSize(); }

  /// Whether this is the rank that prints and writes files.
  [[nodiscard]] bool is_main() const { return rank() == 0; }

  /// Where the weights live.
  [[nodiscard]] at::Device device() const { return devices_.front(); }
  [[nodiscard]] const std::vector<at::Device>& devices() const { return devices_; }

  /// Starts summing `tensor` over the ranks, in place. Leave it alone until `wait()` has returned.
  [[nodiscard]] c10::intrusive_ptr<c10d::Work> all_reduce_async(const at::Tensor& tensor) const;

  /// The sum of every rank's `tensor`.
  [[nodiscard]] at::Tensor all_reduce(const at::Tensor& tensor) const;

  /// Row `rank()` of that sum. `rows` has a row for each rank.
  [[nodiscard]] at::Tensor reduce_scatter(const at::Tensor& rows) const;

  /// Whether it holds on any rank: an all-reduce of a flag.
  [[nodiscard]] bool any(bool condition) const;

  /// The main rank's `tensor`.
  [[nodiscard]] at::Tensor broadcast(const at::Tensor& tensor) const;

  /// Every rank's `tensor`, along a new first dimension.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor) const;

  /// Every rank's `rows`, end to end. Ranks may hold different numbers of rows, or none.
  [[nodiscard]] at::Tensor all_gather_uneven(const at::Tensor& rows) const;

  /// Sends `sent[i]` of the rows, in order, to each rank `i`. Returns the rows that arrive, by
  /// rank, of which this one must know the numbers already. With no counts, all are equal.
  [[nodiscard]] at::Tensor all_to_all(const at::Tensor& rows, Counts sent = {},
                                      Counts received = {}) const;

  /// Sends `sent` to `peer` and receives into `room`, both at once. Either may be undefined. Only
  /// the peer takes part.
  void send_and_receive(int peer, const at::Tensor& sent, const at::Tensor& room) const;

  /// Returns once every rank has called it.
  void barrier() const;

 private:
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::vector<at::Device> devices_;
};

}  // namespace reference
