#include "harness/backends/stand_ins/order.h"

#include <algorithm>

#include "harness/backends/stand_ins/regions.h"

namespace rankcheck::stand_ins {
namespace {

/// Uses of many interleaved views replace none of each other, so the oldest must go in the end.
constexpr std::size_t kMostUses = 64;

bool covers(const VectorClock& clock, const Use& use) {
  return use.stream < std::ssize(clock) && clock[use.stream] >= use.count;
}

/// Whatever would race with `old` would race with `use` too.
bool replaces(const Use& use, const VectorClock& its_clock, const Use& old) {
  const Region& region = use.access->region;
  return covers(its_clock, old) && (use.access->writes || !old.access->writes) &&
         (region.strides.empty() || region == old.access->region);
}

}  // namespace

int Order::add_stream() {
  clocks_.emplace_back(clocks_.size() + 1);
  return static_cast<int>(clocks_.size()) - 1;
}

void Order::wait(int stream, const VectorClock& clock) {
  VectorClock& own = own_clock(stream);
  own.resize(std::max(own.size(), clock.size()));
  for (std::size_t i = 0; i < clock.size(); ++i) own[i] = std::max(own[i], clock[i]);
}

bool Order::host_has_waited_for(const VectorClock& clock) const {
  for (std::size_t i = 0; i < clock.size(); ++i) {
    if (clock[i] > (i < host_.size() ? host_[i] : 0)) return false;
  }
  return true;
}

std::vector<Race> Order::add(int stream, const std::shared_ptr<const Work>& work) {
  std::uint64_t count = 0;
  if (stream != Use::kHost) {
    wait(stream, host_);
    count = ++clocks_[stream][stream];
  }
  std::vector<Race> races;
  for (const Access& access : work->accesses) {
    if (access.region.run_bytes == 0) continue;
    const Use use{.work = work, .access = &access, .stream = stream, .count = count};
    find_races(use, races);
    if (stream != Use::kHost) remember(use);  // All that comes later follows the host.
  }
  return races;
}

void Order::note_new_owner(const char* start, std::size_t bytes) {
  const auto last = split_at(start + bytes);
  for (auto segment = split_at(start); segment != last; ++segment) {
    for (Use& use : segment->second.uses) use.is_freed = true;
  }
}

/// Returns the first segment that starts there or later.
Order::Segments::iterator Order::split_at(const char* address) {
  const auto next = segments_.lower_bound(address);
  if (next == segments_.begin()) return next;
  Segment& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto second_half = segments_.emplace_hint(next, address, before);
  before.end = address;
  return second_half;
}

void Order::find_races(const Use& use, std::vector<Race>& races) {
  const Region& region = use.access->region;
  const auto last = split_at(end_of(region));
  for (auto segment = split_at(region.start); segment != last; ++segment) {
    for (const Use& old : segment->second.uses) {
      if (!use.access->writes && !old.access->writes) continue;
      if (covers(own_clock(use.stream), old) || !overlap(region, old.access->region)) continue;
      races.push_back({.earlier = old, .later = use});
      wait(use.stream, clocks_[old.stream]);
    }
  }
}

/// `find_races` has split the segments at both ends of it.
void Order::remember(const Use& use) {
  const Region& region = use.access->region;
  const char* const end = end_of(region);
  auto segment = segments_.lower_bound(region.start);
  if (use.access->writes && region.strides.empty()) {
    segment = segments_.erase(segment, segments_.lower_bound(end));
  }
  for (const char* at = region.start; at < end; at = (segment++)->second.end) {
    if (segment == segments_.end() || segment->first > at) {
      const char* const gap_end = segment == segments_.end() ? end : std::min(end, segment->first);
      segment = segments_.emplace_hint(segment, at, Segment{gap_end, {}});
    }
    std::vector<Use>& uses = segment->second.uses;
    std::erase_if(uses, [&](const Use& old) {
      return covers(host_, old) || replaces(use, clocks_[use.stream], old);
    });
    if (uses.size() == kMostUses) uses.erase(uses.begin());
    uses.push_back(use);
  }
}

}  // namespace rankcheck::stand_ins
