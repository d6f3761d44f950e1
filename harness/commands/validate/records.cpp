#include "harness/commands/validate/records.h"

#include <algorithm>
#include <tuple>

#include "harness/launch/supervise.h"
#include "harness/support/interrupt.h"

namespace rankcheck::validate {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{100};
constexpr double kLongestPulseSeconds = 0.5;
constexpr double kBusyShare = 0.1;

auto work_of(const CollectiveFigures& figures) {
  return std::tuple(figures.operation, figures.dtype, figures.bytes, figures.timing.has_value());
}
int work_of(const LinkFigures& figures) { return figures.from; }
std::string work_of(const ArithmeticFigures& figures) { return figures.workload; }

template <class Figures>
void add_or_replace(std::vector<Figures>& all, const Json& json) {
  auto figures = json.get<Figures>();
  const auto earlier = std::ranges::find_if(
      all, [&](const Figures& each) { return work_of(each) == work_of(figures); });
  (earlier == all.end() ? all.emplace_back() : *earlier) = std::move(figures);
}

void add_event(RankRecord& record, const std::string& key, const Json& value) {
  if (key == "activity") record.activity = value.get<Activity>();
  if (key == "sighting") record.sighting = value.get<Sighting>();
  if (key == "collective") add_or_replace(record.collectives, value);
  if (key == "link") add_or_replace(record.links, value);
  if (key == "arithmetic") add_or_replace(record.arithmetic, value);
  if (key == "error") record.error = value.get<std::string>();
  if (key == "device_error") record.device_error = value.get<std::string>();
  if (key == "finished") record.core_wait = value.get<double>();
}

/// A stage may last for hours, so the deadline is on progress. Returns whether it passed.
bool await_ends(const std::vector<RankHost*>& hosts, const fs::path& folder,
                std::vector<RankEnd>& ends, Seconds timeout, Seconds after_failure,
                const std::function<void()>& tick) {
  std::vector<int> descriptors(hosts.size());
  std::ranges::transform(hosts, descriptors.begin(), &RankHost::descriptor);
  std::vector<std::uintmax_t> sizes;
  Clock::time_point moved = Clock::now();
  while (interruption() == 0) {
    collect_ends(hosts, folder, ends);
    if (std::ranges::none_of(ends, is_running)) break;
    const auto now = trace_sizes(folder, static_cast<int>(ends.size()));
    if (std::exchange(sizes, now) != now) moved = Clock::now();
    const Seconds quiet = Clock::now() - moved;
    if (quiet > timeout) return true;
    if (quiet > after_failure && std::ranges::any_of(ends, has_failed)) break;
    tick();
    wait_for_input(descriptors, kPollPeriod);
  }
  return false;
}

}  // namespace

bool Records::finished() const {
  return std::ranges::all_of(ranks, [](const RankRecord& rank) {
    return rank.end.ending == Ending::returned && rank.core_wait;
  });
}

bool Records::busy() const {
  return std::ranges::any_of(ranks,
                             [](const RankRecord& rank) { return rank.core_wait > kBusyShare; });
}

RankRecord parse_record(std::string_view events) {
  RankRecord record;
  for (std::size_t end = 0; (end = events.find('\n')) != std::string_view::npos;) {
    const Json event = Json::parse(events.substr(0, end));
    add_event(record, event.at("event"), event.at("value"));
    events.remove_prefix(end + 1);
  }
  return record;
}

Records run_ranks(Machines& machines, LaunchSpec launch, StageSpec spec, Seconds timeout,
                  const std::function<void()>& tick) {
  const fs::path folder = launch.folder();
  spec.pulse_s = std::min(kLongestPulseSeconds, timeout.count() / 10);
  fs::create_directories(folder);
  replace_file(job_file(folder), to_text(spec, 2));
  launch.transport_timeout_s = (timeout + kTransportGrace).count();
  // The kernel counts what Gloo sends as written, and a soak has no bound on that or on its record.
  launch.stops_runaways = false;

  std::vector<RankEnd> ends(launch.job.processes());
  for (int rank = 0; rank < std::ssize(ends); ++rank) ends[rank].rank = rank;
  // In the inventory no rank waits for another, so each has its full time whoever fails.
  const Seconds after_failure =
      spec.stage == Stage::inventory ? timeout : Seconds(3 * spec.pulse_s);
  const std::vector<RankHost*> hosts = machines.start(launch);
  Records records;
  if (await_ends(hosts, folder, ends, timeout, after_failure, tick)) {
    records.stalled_s = timeout.count();
  }
  // Before the ranks are stopped: the later ones would record the earlier ones' deaths as errors.
  for (const RankEnd& end : ends) {
    const fs::path events = RankFiles(folder, end.rank).events;
    records.ranks.push_back(fs::exists(events) ? parse_record(read_file(events)) : RankRecord());
    records.ranks.back().end = end;
  }
  if (interruption() == 0) {
    for (RankHost* host : hosts) host->stop();
  }
  return records;
}

}  // namespace rankcheck::validate
