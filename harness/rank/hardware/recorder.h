// Writes a rank's events, as harness/trace/stage_messages.h lists them.
#pragma once

#include <mutex>
#include <thread>

#include "harness/launch/channel.h"
#include "harness/trace/stage_messages.h"
#include "harness/trace/trace_writer.h"

namespace rankcheck::validate {

class Recorder {
 public:
  Recorder(RankFiles files, Seconds pulse);

  void record(const char* event, const Json& value) { writer_.write(event, {{"value", value}}); }

  /// Says what the rank does next. A thread of its own writes that down once a pulse, so a trace
  /// stays small in a soak, and still tells where a rank is stuck.
  void begin(Activity activity);

  /// Writes the activity now, unless that is done.
  void flush();

 private:
  TraceWriter writer_;
  std::mutex mutex_;  ///< Guards `unwritten_`.
  std::optional<Activity> unwritten_;
  std::jthread pulse_;
};

}  // namespace rankcheck::validate
