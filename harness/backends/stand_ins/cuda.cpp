#include "harness/backends/stand_ins/cuda.h"

#include "harness/backends/stand_ins/reports.h"

namespace rankcheck::stand_ins {

Status& last_status() {
  thread_local Status status = Status::success;
  return status;
}

Status after_waiting(Machine& machine) {
  if (machine.has_failed()) return Status::failed_kernel;
  return machine.take_loss_of_peer() ? Status::lost_peer : Status::success;
}

Status refuse(const std::string& what) {
  report_unsupported(what);
  return last_status() = Status::not_supported;
}

void report_new_peak(Machine& machine, Lock& lock, int device) {
  const std::size_t bytes = machine.memory.used(device);
  const bool is_peak = bytes == machine.memory.peak(device);
  const int number = machine.devices.number_of(device);
  lock.unlock();
  if (is_peak) report_peak(number, bytes);
}

}  // namespace rankcheck::stand_ins
