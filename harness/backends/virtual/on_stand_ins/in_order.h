// Kernels on the stand-ins. Each runs on the current stream, and tells it which bytes it touches.
//
// Usually the stream is idle, and the kernel runs at once. If the stream waits for another rank,
// the host must go on all the same, or it would hang where CUDA does not. The kernel then runs
// twice: now on zeros, which gives the shapes of its results, and in its turn on the real bytes. A
// kernel that is captured in a graph does likewise.
#pragma once

#include "harness/backends/virtual/host_call.h"

namespace rankcheck::virtual_gpus {

void run_in_order(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
                  c10::Device device, HostKernel kernel);

void copy_in_order(const at::Tensor& to, const at::Tensor& from, bool non_blocking);

/// For a kernel that the caller has run itself, with the current stream idle.
void note_finished_kernel(const std::string& name, at::TensorList read, at::TensorList written);

/// A step of `install`: has torch choose paths that need no GPU, and name Python's lines.
void prepare_for_stand_ins();

}  // namespace rankcheck::virtual_gpus
