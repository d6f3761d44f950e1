#include "harness/backends/backend.h"

#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>

#include "harness/backends/gloo.h"
#include "harness/backends/gpus.h"
#include "harness/backends/nccl_variables.h"
#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/group.h"
#include "harness/backends/virtual/install.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/job/limits.h"

namespace rankcheck {
namespace {

BackendStatus present(const char* device_kind) {
  BackendStatus status;
  status.facts["device_kind"] = device_kind;
  return status;
}

std::vector<c10::Device> open_cpu(const Seat& seat) {
  return {static_cast<std::size_t>(seat.replicas), c10::Device(c10::kCPU)};
}

/// Rank r has device r. Beyond the most that a CUDA build takes, ranks count as on another machine.
std::vector<c10::Device> open_virtual_gpus(const Seat& seat) {
  const int all = seat.processes * seat.replicas;
  const bool is_split = virtual_gpus::torch_has_cuda() && seat.replicas == 1;
  const int count = is_split ? std::min(all, kMaxCudaDevices) : all;
  const int own = seat.rank * seat.replicas;
  virtual_gpus::set_device_count(count, own - (own % count));
  if (virtual_gpus::torch_has_cuda()) {
    virtual_gpus::gpus().set_address(seat.address);
    virtual_gpus::gpus().notice_lost_peers();
    for (const auto& [name, value] : nccl_variables(seat, all)) {
      ::setenv(name.c_str(), value.c_str(), /*replace=*/1);
    }
    at::globalContext().lazyInitDevice(c10::kCUDA);
  }
  std::vector<c10::Device> devices;
  devices.reserve(static_cast<std::size_t>(seat.replicas));
  for (int replica = 0; replica < seat.replicas; ++replica) {
    devices.push_back(virtual_gpus::device((own % count) + replica));
  }
  return devices;
}

/// A build that lacks CUDA's headers cannot make torch's own group, and uses the poser's.
GroupPtr connect_virtual_gpus(const Rendezvous& at) {
  return is_built_with_nccl() ? connect_nccl(at) : virtual_gpus::connect(at);
}

struct Implementation {
  void (*preload)() = [] {};
  BackendStatus (*inspect)();
  std::vector<c10::Device> (*open)(const Seat&);
  GroupPtr (*connect)(const Rendezvous&);
};

/// In the order of `Backend`.
constexpr std::array kImplementations = {
    Implementation{.inspect = [] { return present("cpu"); },
                   .open = open_cpu,
                   .connect = [](const Rendezvous& at) { return connect_gloo(at, {c10::kCPU}); }},
    Implementation{.preload = virtual_gpus::install,
                   .inspect = [] { return present("virtual"); },
                   .open = open_virtual_gpus,
                   .connect = connect_virtual_gpus},
    Implementation{.inspect = inspect_gpus, .open = open_gpus, .connect = connect_nccl},
    Implementation{
        .inspect = inspect_gpus,
        .open = open_gpus,
        .connect = [](const Rendezvous& at) { return connect_gloo(at, {c10::kCPU, c10::kCUDA}); }},
};

const Implementation& implementation(Backend backend) {
  return kImplementations.at(static_cast<std::size_t>(backend));
}

}  // namespace

void preload_backend(Backend backend) { implementation(backend).preload(); }

BackendStatus inspect_backend(Backend backend) {
  BackendStatus status = implementation(backend).inspect();
  status.facts["torch"] = RANKCHECK_TORCH_VERSION;
  return status;
}

std::vector<c10::Device> open_devices(Backend backend, const Seat& seat) {
  std::vector<c10::Device> devices = implementation(backend).open(seat);
  c10::impl::getDeviceGuardImpl(devices.at(0).type())->setDevice(devices.at(0));
  return devices;
}

GroupPtr connect_group(Backend backend, const Seat& seat,
                       const c10::intrusive_ptr<c10d::Store>& store,
                       std::chrono::milliseconds timeout) {
  return implementation(backend).connect({.store = store,
                                          .rank = seat.rank,
                                          .size = seat.processes,
                                          .address = seat.address,
                                          .timeout = timeout});
}

void synchronize_devices(const std::vector<c10::Device>& devices) {
  virtual_gpus::synchronize();
  for (const c10::Device device : devices) {
    if (device.is_cpu()) continue;
    c10::impl::getDeviceGuardImpl(device.type())->synchronizeDevice(device.index());
  }
}

}  // namespace rankcheck
