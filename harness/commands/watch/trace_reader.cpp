#include "harness/commands/watch/trace_reader.h"

#include <fmt/format.h>

#include <fstream>

#include "harness/launch/descendants.h"
#include "harness/support/large_files.h"

namespace rankcheck::watch {
namespace {

// All traces advance by about this many events at a time, so that no rank's get far ahead.
constexpr int kEventsPerTurn = 128;
// An event takes some hundred bytes for each of a model's parameters.
constexpr std::streamoff kLongestEventBytes = 32 << 20;
constexpr std::streamoff kMostUnreadBytes = 1 << 30;
// The checks have had all that is read. The start of it is kept for whoever looks into a failure.
constexpr std::streamoff kKeptBytes = 64 << 20;

}  // namespace

TraceReader::Progress TraceReader::read() {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() != ".trace") continue;
    traces_.try_emplace(entry.path(), Trace{.number = static_cast<int>(traces_.size())});
  }
  Progress progress;
  for (auto& [path, trace] : traces_) {
    if (trace.is_closed) continue;
    // Asked first, so that all that a dead process wrote is there to be read.
    const bool is_gone = trace.pid != 0 && !is_alive(trace.pid);
    const bool is_new = trace.pid == 0;
    int count = 0;
    try {
      count = read_some(path, trace, progress);
    } catch (const std::exception& error) {
      observation_.abandon(
          fmt::format("{} is damaged: {:.200}", path.filename().string(), error.what()));
      return {};
    }
    progress.any_event |= count > 0;
    progress.is_behind |= count == kEventsPerTurn || (is_new && count > 0);
    trace.is_closed = is_gone && count < kEventsPerTurn;
    if (trace.is_closed) observation_.process_gone(trace.number);
  }
  return progress;
}

/// A last line without its newline is still being written.
int TraceReader::read_some(const fs::path& path, Trace& trace, Progress& progress) {
  std::ifstream file(path, std::ios::ate);
  const std::streamoff unread = std::streamoff(file.tellg()) - trace.offset;
  if (unread < 0) throw HarnessError("it was cut off");
  if (unread > kMostUnreadBytes) throw HarnessError("it grows faster than it can be read");
  if (const std::streamoff room = std::min(unread, kLongestEventBytes) + 1;
      std::ssize(line_) < room) {
    line_.resize(room);
  }

  file.seekg(trace.offset);
  int count = 0;
  for (; count < kEventsPerTurn && file.getline(line_.data(), std::ssize(line_)).good(); ++count) {
    trace.offset += file.gcount();
    const Json line = Json::parse(line_.data(), line_.data() + file.gcount() - 1);
    if (trace.pid == 0) trace.pid = line.at("pid");
    const Event event = read_event(line);
    observation_.add(trace.number, event);
    progress.any_work |= !std::holds_alternative<Stall>(event);
  }
  if (file.gcount() >= kLongestEventBytes) throw HarnessError("it has a line that does not end");
  if (count > 0 && trace.offset > 2 * kKeptBytes) {
    punch_hole(path, kKeptBytes, trace.offset - kKeptEndBytes);
  }
  return count;
}

}  // namespace rankcheck::watch
