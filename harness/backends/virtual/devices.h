// Which virtual GPUs exist, which one is current, and what is still running on them.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/Device.h>
#include <c10/core/DispatchKey.h>
#include <c10/core/Layout.h>

namespace rankcheck::virtual_gpus {

/// In place of an index: this thread's current device. As on CUDA, a new thread starts on device 0.
inline constexpr int kCurrent = -1;

/// A step of `install`, for the poser.
void register_devices();

/// On the stand-ins, call it before the process's first use of CUDA. `first` then tells its devices
/// from those of other processes. On the poser, call it before the first backward pass, and a
/// forked process that calls it has devices of its own, whatever its parent did.
void set_device_count(int count, int first = 0);

c10::DeviceIndex device_count();

/// Throws if there is no such device, or if this process may not use any.
c10::Device device(int index);

c10::DispatchKey dispatch_key(c10::Device device, c10::Layout layout = c10::kStrided);

/// Kernels finish before they return, so `synchronize` waits only for collectives and transfers.
void add_running_collective(c10::intrusive_ptr<c10::ivalue::Future> done);
void synchronize();

}  // namespace rankcheck::virtual_gpus
