// One rank's calls on a process group, and their timing.
#pragma once

#include <functional>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

#include "harness/trace/hardware.h"

namespace rankcheck::validate {

struct Buffers {
  at::Tensor input;
  at::Tensor output;  ///< All-reduce and broadcast work in place, on this one.
  int root = 0;
};

/// On real GPUs a call returns once its work is queued; `finish` waits for it.
class Transport {
 public:
  /// Collective.
  Transport(c10d::ProcessGroup& group, c10::Device device);

  /// Send-receive goes round a ring, to the next rank.
  void call(Operation operation, Buffers& buffers);

  void send(const at::Tensor& tensor, int peer) { exchange(tensor, peer, {}, peer); }
  void receive(const at::Tensor& tensor, int peer) { exchange({}, peer, tensor, peer); }

  void finish() const;

  /// Collective. The seconds for one call, as nccl-tests takes them: the ranks start together, make
  /// `calls` of them back to back, and wait for their devices once.
  double time(Operation operation, Buffers& buffers, int calls);

 private:
  /// Either tensor may be undefined.
  void exchange(const at::Tensor& sent, int to, const at::Tensor& received, int from);
  void line_up();

  c10d::ProcessGroup& group_;
  c10::Device device_;
  bool batches_;
};

/// There must be one.
Timing summarize_times(const std::vector<double>& seconds);

}  // namespace rankcheck::validate
