#include "harness/watch/launch.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include <deque>
#include <fstream>
#include <map>

#include "harness/launch/sockets.h"
#include "harness/support/interrupt.h"
#include "harness/support/text.h"
#include "harness/trace/case_folder.h"
#include "harness/watch/process_tree.h"

namespace rankcheck::watch {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};
constexpr Seconds kLongestSilence{1800};  // As long as Gloo waits.
// All traces advance by about this many events at a time, so that no rank's get far ahead.
constexpr int kEventsPerTurn = 128;
constexpr int kLogLines = 8;

/// How long an outlook must last before the case is ended.
std::optional<Seconds> patience(Outlook outlook) {
  switch (outlook) {
    case Outlook::running:
      return std::nullopt;
    case Outlook::doomed:
      return Seconds(4);
    case Outlook::stopping:
      return Seconds(5);  // For the script's `finally` blocks.
    case Outlook::deadlocked:
      return Seconds(1);
    case Outlook::over:
      return Seconds(0);
  }
  return std::nullopt;
}

/// Passes on each trace's new lines, and tells when its process has gone.
class TraceReader {
 public:
  TraceReader(fs::path folder, Observation& observation)
      : folder_(std::move(folder)), observation_(observation) {}

  struct Progress {
    bool any_event = false;
    bool is_behind = false;
  };

  Progress read() {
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
      const int count = read_some(path, trace);
      progress.any_event |= count > 0;
      progress.is_behind |= count == kEventsPerTurn || (is_new && count > 0);
      trace.is_closed = is_gone && count < kEventsPerTurn;
      if (trace.is_closed) observation_.process_gone(trace.number);
    }
    return progress;
  }

 private:
  struct Trace {
    int number = 0;
    pid_t pid = 0;
    std::streamoff offset = 0;
    bool is_closed = false;
  };

  /// A last line without its newline is still being written.
  int read_some(const fs::path& path, Trace& trace) {
    std::ifstream file(path);
    file.seekg(trace.offset);
    int count = 0;
    for (std::string line; count < kEventsPerTurn && std::getline(file, line) && !file.eof();
         ++count) {
      trace.offset += std::ssize(line) + 1;
      try {
        const Json event = Json::parse(line);
        if (trace.pid == 0) trace.pid = event.at("pid");
        observation_.add(trace.number, event);
      } catch (const std::exception& error) {
        observation_.abandon(
            fmt::format("{} is damaged: {}", path.filename().string(), error.what()));
      }
    }
    return count;
  }

  fs::path folder_;
  Observation& observation_;
  std::map<fs::path, Trace> traces_;
};

/// Rank 0 takes seconds to open its store, and a port that is free meanwhile can go to another
/// process. The store may bind this one too, since both allow that and this one never listens.
Descriptor reserve_port() {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int shared = 1;
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &shared, sizeof shared) != 0) {
    throw_errno("cannot reserve a port");
  }
  return socket;
}

}  // namespace

Watched launch(const Order& order, const fs::path& folder, const std::function<void()>& tick) {
  const int copies = order.ranks.value_or(1);
  Watched watched{Observation(copies)};
  Observation& observation = watched.observation;
  const Descriptor reserved = reserve_port();
  const int port = port_of(reserved);
  std::deque<ProcessTree> trees;
  for (int copy = 0; copy < copies; ++copy) {
    trees.emplace_back(order.command,
                       environment_for(order, copy, port, folder, current_environment()),
                       RankFiles(folder, copy).log);
  }

  TraceReader reader(folder, observation);
  const Clock::time_point start = Clock::now();
  Clock::time_point last_event = start;
  Clock::time_point outlook_since = start;
  Outlook outlook = Outlook::running;
  while (true) {
    throw_if_interrupted();
    for (int copy = 0; copy < copies; ++copy) {
      if (observation.is_surplus(copy)) trees[copy].kill();
      if (const std::optional<int> status = trees[copy].take_status()) {
        observation.copy_ended(copy, *status, last_lines(RankFiles(folder, copy).log, kLogLines));
      }
    }
    const TraceReader::Progress progress = reader.read();
    const Clock::time_point now = Clock::now();
    if (progress.any_event) last_event = now;
    if (!progress.is_behind) {
      if (const Outlook next = observation.outlook(); std::exchange(outlook, next) != next) {
        outlook_since = now;
      }
      const std::optional<Seconds> limit = patience(outlook);
      const Clock::time_point since =
          outlook == Outlook::deadlocked ? std::max(outlook_since, last_event) : outlook_since;
      if (limit && now - since >= *limit) break;
    }
    if (order.timeout ? now - start > *order.timeout : now - last_event > kLongestSilence) {
      if (outlook != Outlook::running) break;
      watched.timed_out =
          order.timeout ? fmt::format("was still running after {:g} s", order.timeout->count())
                        : fmt::format("showed no progress for {:g} s", kLongestSilence.count());
      break;
    }
    tick();
    if (!progress.is_behind) wait_for_input({}, kPollPeriod);
  }
  return watched;
}

}  // namespace rankcheck::watch
