#include "harness/commands/machine.h"

#include <fmt/format.h>
#include <rankcheck/version.h>
#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "harness/launch/process.h"

namespace rankcheck {
namespace {

int usable_cores() {
  cpu_set_t allowed;
  int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  // A container sees all of its host's cores, and gets a quota of their time. With none, the file
  // starts with "max".
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
  return std::max(cores, 1);
}

}  // namespace

bool finds_exclusive_gpu() {
  constexpr Seconds kLimit{60};
  const ProcessEnd end =
      capture({{"nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"}}, kLimit);
  return end.output.find("Exclusive") != std::string::npos;
}

Environment inspect_machine() {
  utsname system = {};
  ::uname(&system);
  return {.rankcheck = kVersion,
          .host = system.nodename,
          .system = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
          .cores = usable_cores(),
          .backends = {}};
}

}  // namespace rankcheck
