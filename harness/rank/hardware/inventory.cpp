#include <ATen/ATen.h>
#include <ATen/Version.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <fstream>

#include "harness/backends/gpus.h"
#include "harness/rank/hardware/stages.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

/// With what tells apart generations that share a name, as they do in virtual machines.
std::string processor_model() {
  Facts fields;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    fields[line.substr(0, line.find_last_not_of(" \t", colon - 1) + 1)] = line.substr(colon + 2);
  }
  // x86 has the first of each two, and Arm the second.
  const std::string name = fields["model name"];
  return fmt::format("{} ({}{}.{}{}, {})", name.empty() ? "CPU" : name, fields["cpu family"],
                     fields["CPU implementer"], fields["model"], fields["CPU part"],
                     at::get_cpu_capability());
}

Device describe_device(Backend backend, const Seat& seat, c10::Device device) {
  Device described;
  if (backend == Backend::nccl) {
    const GpuFacts gpu = describe_gpu(device);
    described = {.gpu = device.index(),
                 .model = gpu.model,
                 .bus_id = gpu.bus_id,
                 .memory_bytes = gpu.memory_bytes,
                 .peer_access = gpu.peer_access};
  } else if (backend == Backend::virtual_gpus) {
    described = {.gpu = seat.local_rank, .model = "virtual GPU on " + processor_model()};
    for (int peer = 0; peer < seat.local_processes; ++peer) {
      if (peer != seat.local_rank) described.peer_access.push_back(peer);
    }
  } else {
    described.model = processor_model();
  }
  return described;
}

}  // namespace

void try_device(c10::Device device) {
  const at::Tensor numbers = at::arange(1024, at::kFloat);
  TORCH_CHECK(numbers.to(device).mul(2).cpu().equal(numbers.mul(2)), "doubling 1024 numbers on ",
              device, " gave wrong results");
}

void take_inventory(Backend backend, const Seat& seat, Recorder& recorder,
                    std::optional<c10::Device>& opened) {
  utsname system = {};
  ::uname(&system);
  // Recorded as it grows, since each step may be the one that a dead device does not survive.
  Sighting seen;
  seen.host.name = system.nodename;
  seen.boot_id = read_file("/proc/sys/kernel/random/boot_id");
  recorder.record("sighting", seen);

  recorder.begin({Dependence::device, "counting the GPUs"});
  const BackendStatus status = inspect_backend(backend);
  seen.host.gpus = status.gpus.value_or(backend == Backend::gloo ? 0 : seat.local_processes);
  seen.host.facts = status.facts;
  seen.host.facts.insert({{"processor", processor_model()}, {"kernel", system.release}});
  seen.absent = status.absent;
  const bool lacks_gpus = status.gpus && *status.gpus < seat.local_processes && !seat.share_gpus;
  if (lacks_gpus && !seen.absent) {
    seen.absent =
        fmt::format("{} has {} for {}; --share-gpus lets them share", seen.host.name,
                    count_of(*status.gpus, "GPU"), count_of(seat.local_processes, "rank"));
  }
  recorder.record("sighting", seen);
  if (seen.absent) return;

  recorder.begin({Dependence::device, "opening its device"});
  opened = open_devices(backend, seat).front();
  seen.device = describe_device(backend, seat, *opened);
  recorder.record("sighting", seen);
  recorder.begin({Dependence::device, "running its first kernel"});
  try_device(*opened);
}

}  // namespace rankcheck::validate
