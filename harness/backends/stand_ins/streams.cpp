#include "harness/backends/stand_ins/streams.h"

#include <algorithm>

namespace rankcheck::stand_ins {

Stream& Streams::create(int device, int priority) {
  return all_.emplace_back(Stream{.device = device, .priority = priority});
}

Stream& Streams::default_stream(int device) {
  Stream*& stream = defaults_[device];
  if (stream == nullptr) stream = &create(device, 0);
  return *stream;
}

/// torch makes streams by the hundred, and clocks would be as long if all had a number.
int Streams::number_of(Stream& stream) {
  if (!stream.number) {
    stream.number = order.add_stream();
    in_use_.push_back(&stream);
  }
  return *stream.number;
}

Event Streams::record(Stream& stream) {
  if (stream.capture != nullptr) return {.capture = stream.capture, .captured = stream.captured};
  return {.stream = &stream,
          .tasks = stream.finished + stream.queue.size(),
          .clock = order.clock_of(number_of(stream)),
          .time = Time::clock::now()};
}

void Streams::wait(Stream& stream, const Event& event) {
  if (event.capture != nullptr && event.capture->id != 0) {
    stream.capture = event.capture;
    for (const auto& [other, count] : event.captured) {
      stream.captured[other] = std::max(stream.captured[other], count);
    }
  }
  if (stream.capture != nullptr) return;
  order.wait(number_of(stream), event.clock);
  if (event.has_happened() || event.stream == &stream) return;
  stream.queue.push_back({.advance = [event] { return event.has_happened(); }});
}

std::vector<Race> Streams::submit(Stream& stream, Task task, bool is_observed) {
  if (stream.capture != nullptr) {
    stream.capture->tasks.push_back(std::move(task));
    stream.captured[&stream] = stream.capture->end[&stream] = stream.capture->tasks.size();
    return {};
  }
  Event* const chain = task.chain;
  if (chain != nullptr) wait(stream, *chain);
  const int number = number_of(stream);
  std::vector<Race> races = is_observed ? order.add(number, task.work) : std::vector<Race>();
  // A kernel is really waited for, so that a framework's known race spoils no numbers. A collective
  // is not, since it may depend on what this rank has yet to send.
  for (const Race& race : races) {
    if (!race.earlier.work->is_nccl) wait(stream, record(*in_use_.at(race.earlier.stream)));
  }
  if (task.advance) stream.queue.push_back(std::move(task));
  if (chain != nullptr) *chain = record(stream);
  return races;
}

bool Streams::end_capture(Stream& origin) {
  Graph& graph = *origin.capture;
  const bool is_joined = origin.captured == graph.end;
  for (Stream& stream : all_) {
    if (stream.capture != &graph) continue;
    stream.capture = nullptr;
    stream.captured.clear();
  }
  graph.id = 0;
  return is_joined;
}

bool Streams::is_capturing(int device) const {
  return std::ranges::any_of(
      all_, [&](const Stream& each) { return each.device == device && each.capture != nullptr; });
}

bool Streams::advance() {
  bool has_moved = false;
  for (Stream* stream : in_use_) {
    while (!stream->queue.empty()) {
      const Task& next = stream->queue.front();
      if (next.is_slow || !next.advance()) break;
      finish_next(*stream);
      has_moved = true;
    }
  }
  if (has_moved) advance();  // An earlier stream may have waited for a later one.
  return has_moved;
}

Stream* Streams::next_slow() const {
  const auto found = std::ranges::find_if(
      in_use_, [](const Stream* each) { return !each->queue.empty() && each->queue[0].is_slow; });
  return found == in_use_.end() ? nullptr : *found;
}

void Streams::finish_next(Stream& stream) {
  stream.queue.pop_front();
  ++stream.finished;
}

}  // namespace rankcheck::stand_ins
