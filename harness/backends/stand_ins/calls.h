// NCCL's collectives and transfers, as tasks in a stream.
//
// In a collective, each rank sends every other what that one needs, and ends once it has heard from
// all. A send ends once its receive has started. NCCL may let a small one end sooner, but does not
// promise to. Calls that do not match never end, which is also what NCCL most often does.
#pragma once

#include <span>

#include "harness/backends/stand_ins/communicator.h"

namespace rankcheck::stand_ins {

struct Call {
  enum class Kind : std::uint8_t {
    all_reduce,
    reduce,
    reduce_scatter,
    all_gather,
    broadcast,
    send,
    receive,
  };

  Kind kind;
  std::string_view name;
  Communicator* communicator;
  StreamHandle stream;
  const char* input = nullptr;
  char* output = nullptr;
  std::size_t count = 0;  ///< Of the elements that one rank sends to one other.
  ElementType type = ElementType::int8;
  int peer = 0;  ///< Or the root.
  Reduction reduction = {};
};

/// Queues the calls of one group, or one call that is in none. It takes the machine's lock.
void launch(std::span<const Call> calls);

}  // namespace rankcheck::stand_ins
