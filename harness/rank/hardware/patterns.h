// Inputs whose sum over the ranks is exact in any order, and the comparison of outputs.
#pragma once

#include <ATen/core/Tensor.h>

#include "harness/trace/hardware.h"

namespace rankcheck::validate {

/// As Python names it, without "torch.".
at::ScalarType dtype_named(const std::string& name);

/// An endless sequence of random integers for each rank, which every rank knows. They are as large
/// as they can be for the dtype to hold every partial sum. A sequence repeats with a prime period,
/// so a part that lands in the wrong place shows.
class Patterns {
 public:
  Patterns(at::ScalarType dtype, int ranks, c10::Device device);

  [[nodiscard]] at::Tensor of(int rank, std::int64_t first, std::int64_t count) const;
  [[nodiscard]] at::Tensor sum(std::int64_t first, std::int64_t count) const;

  /// Filled with a value that is in no sequence, and is no sum.
  [[nodiscard]] at::Tensor poisoned(std::int64_t count) const;

 private:
  at::Tensor periods_;  ///< Two of each rank's, in a row, and a last row for the sum.
};

/// As integers, for which equality is that of bits.
at::Tensor bits_of(const at::Tensor& tensor);

/// Counts one check of a flat `output`, which held `before` when the call began. Returns whether
/// it is the tally's first that has wrong elements.
bool compare(const at::Tensor& output, const at::Tensor& expected, const at::Tensor& before,
             Tally& tally);

}  // namespace rankcheck::validate
