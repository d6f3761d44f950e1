// The events that trainers and watched scripts have in common, and that the liveness checks read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/json.h"
#include "harness/support/tensor_data.h"
#include "harness/trace/exchange.h"

namespace rankcheck {

using Digest = std::uint64_t;               ///< Of a tensor or a sample of it; 0 for none.
using Source = std::optional<std::string>;  ///< The user's "file:line".

/// Where a rank is or, with a message, where it failed.
struct Location {
  Source source = {};
  std::vector<std::string> stack = {};  ///< The user's frames, innermost first.
  bool communicating = false;           ///< In code that may wait for other ranks.
  bool waiting = false;                 ///< It has stood idle there for a while.
  bool may_be_busy = false;             ///< It may only look idle, as the host of a real GPU does.
  bool makes_group = false;             ///< In `new_group`, which waits for the members.
  std::string message = {};
  double time = 0;              ///< On a clock that all ranks share.
  bool wants_launcher = false;  ///< It failed for lack of torchrun's variables.
};

RANKCHECK_JSON_FIELDS(Location, source, stack, communicating, waiting, may_be_busy, makes_group,
                      message, time, wants_launcher)

/// One rank's call of a collective, or of a transfer: a send or a receive.
struct Collective {
  std::string operation;  ///< Such as "all_reduce".
  std::string group = {};
  int group_size = 0;
  std::vector<TensorData> inputs = {};
  std::vector<TensorData> outputs = {};  ///< Empty if it works in place.
  std::string options = {};              ///< For the signature, such as "sum, root 0" or "peer 1".
  std::optional<int> peer = {};  ///< A transfer's, as a rank of the group. Nothing for any source.
  int tag = 0;
  int steps_done = 0;
  bool refused = false;           ///< The call threw, so nothing was sent.
  std::vector<int> members = {};  ///< The group's global ranks, if they are known.

  // Only the probe of a script records these.
  Source source = {};
  std::map<std::string, Digest> labels = {};  ///< The callers' string variables.
  std::optional<Location> handling = {};      ///< The exception that was in flight.
  std::optional<Exchange> exchange = {};      ///< Unless wrappers declare all that the ranks share.

  [[nodiscard]] bool is_transfer() const { return operation == "send" || operation == "recv"; }

  /// What the ranks of a group must agree on, such as "all_reduce(float32[12], sum)".
  [[nodiscard]] std::string signature() const;
};

/// Throws on a key that is absent, or a value that is impossible.
void from_json(const Json& event, Collective& collective);

struct FileAccess {
  enum class Kind : std::uint8_t { write, replace, read };

  Kind access = Kind::write;
  std::string path;
  int round = 0;  ///< The rank's collectives so far.
  bool locked = false;
  double time = 0;
  Source source = {};
  std::optional<int> step = {};
};

template <>
struct Names<FileAccess::Kind> {
  static constexpr auto names = name_list("write", "replace", "read");
};

RANKCHECK_JSON_FIELDS(FileAccess, access, path, round, locked, time, source)

/// Throws if a count of its elements, or an index, could overflow.
Shape checked_shape(Shape shape);

}  // namespace rankcheck
