// A call on a virtual GPU in words, with the line of the user's that has led to it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/trace/gpu_reports.h"

namespace rankcheck {

/// As "train.py:12". If all frames are libraries', it is the innermost outside torch.
std::optional<std::string> users_line(std::span<const PythonFrame> frames);

/// Such as " at train.py:12, in torch/optim/adam.py:380". Empty if there are no frames.
std::string where_called(std::span<const PythonFrame> frames);

/// Such as "float32[4, 8]".
std::string tensor_of(const GpuCall& call);

}  // namespace rankcheck
