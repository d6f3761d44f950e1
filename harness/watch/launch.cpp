#include "harness/watch/launch.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include <deque>

#include "harness/launch/sockets.h"
#include "harness/support/interrupt.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"
#include "harness/trace/case_folder.h"
#include "harness/watch/trace_reader.h"

namespace rankcheck::watch {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};
constexpr Seconds kLongestSilence{1800};  // As long as Gloo waits.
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
    case Outlook::stuck:
      return Seconds(1.6);
    case Outlook::deadlocked:
      return Seconds(0.3);
    case Outlook::over:
      return Seconds(0);
  }
  return std::nullopt;
}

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
    try {
      trees.emplace_back(order.command,
                         environment_for(order, copy, port, folder, current_environment()),
                         RankFiles(folder, copy).log);
      observation.copy_started(copy, trees.back().program());
    } catch (const CannotStart& error) {
      throw UsageError(error.what());
    }
  }

  TraceReader reader(folder, observation);
  const Clock::time_point start = Clock::now();
  Clock::time_point last_event = start;
  Clock::time_point last_progress = start;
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
    if (progress.any_work) last_progress = now;
    if (!progress.is_behind) {
      if (const Outlook next = observation.outlook(); std::exchange(outlook, next) != next) {
        outlook_since = now;
      }
      const std::optional<Seconds> limit = patience(outlook);
      const bool needs_quiet = outlook == Outlook::stuck || outlook == Outlook::deadlocked;
      const Clock::time_point since =
          needs_quiet ? std::max(outlook_since, last_event) : outlook_since;
      if (limit && now - since >= *limit) break;
    }
    if (order.timeout ? now - start > *order.timeout : now - last_progress > kLongestSilence) {
      if (outlook != Outlook::running) break;
      watched.timed_out =
          order.timeout ? fmt::format("was still running after {:g} s", order.timeout->count())
                        : fmt::format("showed no progress for {:g} s", kLongestSilence.count());
      break;
    }
    tick();
    if (!progress.is_behind) wait_for_input({}, kPollPeriod);
  }
  // A script that cannot print fails, through no fault of its own.
  if (const std::optional<std::string> full = find_full_disk(folder)) {
    const Judgement judgement = observation.judge(watched.timed_out, {});
    if (!judgement.findings.empty() || !judgement.gaps.empty()) observation.abandon(*full);
  }
  return watched;
}

}  // namespace rankcheck::watch
