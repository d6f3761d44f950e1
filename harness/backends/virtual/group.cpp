#include "harness/backends/virtual/group.h"

#include <cstdint>
#include <memory>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/nccl_backend.h"

namespace rankcheck::virtual_gpus {
namespace {

/// c10d sends a barrier to the CPU's backend unless it knows the group's backend by name.
class VirtualGroup final : public c10d::ProcessGroup {
 public:
  using ProcessGroup::ProcessGroup;

  c10::intrusive_ptr<c10d::Work> barrier(const c10d::BarrierOptions& given) override {
    c10d::BarrierOptions options = given;
    if (!options.device) options.device = device(kCurrent);
    return ProcessGroup::barrier(options);
  }
};

/// DDP's logger asserts that the Reducer has a timer for its device. This one measures nothing.
struct NoTimer final : c10d::Timer {
  std::optional<std::int64_t> measureDifference(Event /*start*/, Event /*end*/) override {
    return std::nullopt;
  }
};

}  // namespace

void register_group_support() {
  c10d::TimerRegistry()->Register(
      c10::kCUDA, [](c10::Device /*device*/) { return std::make_unique<NoTimer>(); });
}

GroupPtr connect(const Rendezvous& rendezvous) {
  GroupPtr group =
      c10::make_intrusive<VirtualGroup>(rendezvous.store, rendezvous.rank, rendezvous.size);
  group->setBackend(c10::kCUDA, c10d::ProcessGroup::CUSTOM, connect_nccl_backend(rendezvous));
  group->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
  return group;
}

}  // namespace rankcheck::virtual_gpus
