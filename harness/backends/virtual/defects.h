// Faulty hardware, for the tests of `validate`. It is no part of rankcheck's interface.
//
// _RANKCHECK_DEFECT names one defect and two numbers. Device r is that of rank r.
//
//   flip D N          one bit of the Nth matrix product on device D is wrong
//   miscompute D N    bit N of one element of every product is wrong
//   slow D N          every product takes N times as long
//   dead D N          from the Nth on, every kernel fails
//   stuck D N         the Nth kernel never ends
//   tail D N          what arrives from other ranks is written in whole blocks of N bytes only
//   corrupt-link A B  one bit is wrong in each kilobyte or more that B gets from A
//   slow-link A B     B receives 5 MB/s of what A sends to it alone
//   dead-link A B     B never gets a kilobyte or more from A
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <chrono>
#include <optional>
#include <vector>

namespace rankcheck::virtual_gpus {

/// Made before a kernel runs, which is when a dead device throws and a stuck one blocks.
class KernelDefects {
 public:
  KernelDefects(const c10::OperatorHandle& op, c10::Device device);

  /// The stack ends in the kernel's result, on the host.
  void strike(const torch::jit::Stack& stack) const;

 private:
  std::optional<std::chrono::steady_clock::time_point> product_start_;
};

/// Made before data arrives in `targets`, from one `sender` or, in a collective, from all ranks.
class DeliveryDefects {
 public:
  DeliveryDefects() = default;
  DeliveryDefects(const std::vector<at::Tensor>& targets, std::optional<int> sender);

  /// Once it has arrived.
  void strike() const;

 private:
  at::Tensor bytes_;  ///< Undefined if this delivery is sound.
  at::Tensor old_tail_;
};

}  // namespace rankcheck::virtual_gpus
