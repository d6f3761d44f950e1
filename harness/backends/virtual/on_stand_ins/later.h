// A kernel that is to run after its call has returned. in_order.h says why.
#pragma once

#include <functional>

#include "harness/backends/virtual/host_call.h"

namespace rankcheck::virtual_gpus {

/// Puts results with the right shapes on the stack, and returns what fills them. Returns nothing,
/// and leaves the stack alone, if the shapes cannot be had without the real values.
std::function<void()> prepare_later(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                    torch::jit::Stack* stack, c10::Device device, HostKernel kernel,
                                    bool is_captured);

/// On the stand-ins' own thread, where no caller could catch an error.
std::function<void()> failing_the_device(std::function<void()> run);

}  // namespace rankcheck::virtual_gpus
