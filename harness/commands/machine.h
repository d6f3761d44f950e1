// What the command can tell of this machine by itself. The rank servers tell the rest.
#pragma once

#include "harness/results/results.h"

namespace rankcheck {

/// With no backends yet. Its cores are those that this process may use.
Environment inspect_machine();

/// A fact of a backend with real GPUs, and its value where they take one process each.
inline constexpr const char* kComputeMode = "compute_mode";
inline constexpr const char* kExclusiveProcess = "exclusive-process";

/// Whether nvidia-smi says that of any GPU of this machine. CUDA would tell too, but only a
/// process that may no longer fork ranks.
bool finds_exclusive_gpu();

}  // namespace rankcheck
