#include "reference_trainer/preemption.h"

#include <atomic>
#include <csignal>
#include <utility>

namespace reference {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

Preemption::Preemption(const rankcheck::Job& job, World world)
    : listens_(job.checkpoint.has_value()), world_(std::move(world)) {
  if (listens_) static_cast<void>(std::signal(SIGTERM, [](int /*signal*/) { signalled = true; }));
}

bool Preemption::is_due() const { return listens_ && world_.any(was_signalled()); }

bool Preemption::was_signalled() { return signalled; }

}  // namespace reference
