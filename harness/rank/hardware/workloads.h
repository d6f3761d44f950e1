// Deterministic work for a device, with the same inputs on every rank and in every run.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "harness/trace/stage_messages.h"

namespace rankcheck::validate {

struct Workload {
  std::string name;
  /// Of one run. It is 0 for work whose time is the host's and not the device's.
  double flops = 0;
  /// Queues a run on the device, and returns its result.
  std::function<at::Tensor()> run;
  /// Holds a result, on the host, against the oracle: float64 on the CPU. It fills in the answer's
  /// `error` and `explained`.
  std::function<Answer(const at::Tensor&)> consult_oracle;
};

/// Of small integers, the result is exact in any order, so the oracle knows its every bit. Of
/// fractions, it uses all the bits of the multipliers, and only peers know them all.
enum class Entries : std::uint8_t { integers, fractions };

Workload matrix_product(const std::string& dtype, Entries entries, int size, c10::Device device);

/// A few steps of SGD on the catalog's language model.
Workload training_steps(int width, c10::Device device);

}  // namespace rankcheck::validate
