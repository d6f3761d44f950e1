// A case's inputs as tensors.
#pragma once

#include <rankcheck/workload.h>

#include "harness/job/inputs.h"

namespace rankcheck {

/// A copy, on the CPU, of float32 or int64 data.
at::Tensor to_tensor(const TensorData& data);

/// The `count` samples from the id `first` on.
Samples samples_of(const Inputs& inputs, std::int64_t first, std::int64_t count);

}  // namespace rankcheck
