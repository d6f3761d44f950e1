// Appends events to a rank's trace.
#pragma once

#include <cstddef>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "harness/support/json.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {

/// Safe to call from any thread. No event is buffered, so the trace of a rank that is killed holds
/// all that it did, and the runner can read the traces of live ranks.
class TraceWriter {
 public:
  explicit TraceWriter(RankFiles files);

  /// `fields` is an object with the event's other keys.
  void write(std::string_view event, const Json& fields);

  /// Returns the range of the tensors file that holds `bytes` once the next event is written.
  /// Equal bytes are stored once: one step's new weights are the next one's old weights.
  Json store(std::string_view bytes);

 private:
  std::mutex mutex_;
  RankFiles files_;
  Descriptor tensors_;
  Descriptor events_;
  std::string unwritten_;
  std::size_t stored_bytes_ = 0;
  std::unordered_map<std::size_t, std::size_t> offset_by_hash_;
};

}  // namespace rankcheck
