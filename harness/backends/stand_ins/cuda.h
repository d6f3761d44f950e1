// What the files with CUDA's C functions share. The types have the layouts of CUDA's own.
#pragma once

#include <concepts>

#include "harness/backends/stand_ins/machine.h"

namespace rankcheck::stand_ins {

/// cudaError_t. The driver's CUresult has the same numbers.
enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_device = 101,
  not_ready = 600,
  failed_kernel = 710,
  not_supported = 801,
  not_while_capturing = 900,
  unjoined_capture = 904,
  lost_peer = 999,
};

/// This thread's, for cudaGetLastError.
Status& last_status();

/// The frame of every call: `body` gets the machine and its lock, and may return a Status.
Status call(const auto& body) {
  Machine& machine = Machine::instance();
  if (machine.devices.is_inherited()) return last_status() = Status::not_initialized;
  Lock lock = machine.lock();
  if (machine.devices.count() == 0) return last_status() = Status::no_device;
  if constexpr (std::same_as<decltype(body(machine, lock)), Status>) {
    const Status status = body(machine, lock);
    return status == Status::success ? status : last_status() = status;
  } else {
    body(machine, lock);
    return Status::success;
  }
}

/// What a wait returns. A kernel's failure stays, and a lost peer is told of once.
Status after_waiting(Machine& machine);

/// Reports it. `what` completes "the virtual GPUs do not support ...".
Status refuse(const std::string& what);

/// Reports the device's peak, if the latest allocation has raised that. It releases the lock.
void report_new_peak(Machine& machine, Lock& lock, int device);

}  // namespace rankcheck::stand_ins
