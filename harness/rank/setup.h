// The steps from a server's start to a connected rank, for trainers in any language.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "harness/backends/backend.h"
#include "harness/launch/fork_server.h"

namespace rankcheck {

/// The backend that the command asks this server for, or nothing if a person started it.
std::optional<Backend> requested_backend();

/// Adds the backend's status to `greeting`, sends it, and then serves as `serve_forks` does.
std::optional<ForkedRank> greet_and_serve(Backend backend, Greeting greeting,
                                          const std::function<pid_t()>& fork);

Seat seat_of(const ForkedRank& rank);

std::chrono::milliseconds transport_timeout(const ForkedRank& rank);

/// The launch's store, which rank 0 serves.
c10::intrusive_ptr<c10d::Store> connect_store(const ForkedRank& rank);

/// The exception in flight, without the C++ backtrace that LibTorch appends.
std::string current_error();

/// Forked ranks would share their server's random state, which fresh processes do not, and that
/// hides real bugs. This seed differs by rank and by launch, and repeats when a case is rerun.
std::uint64_t private_seed(const ForkedRank& rank);

}  // namespace rankcheck
