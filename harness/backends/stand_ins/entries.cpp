// What rankcheck's own code calls: its kernels, and python/rankcheck/virtual_gpus/_stand_ins.py.
#include "harness/backends/stand_ins/machine.h"
#include "harness/backends/stand_ins/polls.h"
#include "harness/backends/stand_ins/reports.h"

using rankcheck::stand_ins::Machine;

extern "C" {

rankcheck::stand_ins::Gpus* rankcheck_stand_ins() { return &Machine::instance(); }

/// Unlike cudaGetDeviceCount, it leaves the process able to fork.
int rankcheck_count_visible_gpus() { return Machine::instance().count_visible(); }

void rankcheck_set_unobserved(bool is_unobserved) {
  Machine::instance().set_unobserved(is_unobserved);
}

void rankcheck_note_group_timeout(std::int64_t timeout_ms) {
  rankcheck::stand_ins::note_group_timeout(std::chrono::milliseconds(timeout_ms));
}

void rankcheck_drain_gpus(int limit_ms) {
  Machine::instance().drain(std::chrono::milliseconds(limit_ms));
}

/// As JSON. Null unless that thread waits for a stream, or in NCCL.
const char* rankcheck_blocking_calls(pid_t thread) {
  thread_local std::string text;
  const auto calls = Machine::instance().blocking_calls(thread);
  return calls ? (text = rankcheck::stand_ins::describe_calls(*calls)).c_str() : nullptr;
}

}  // extern "C"
