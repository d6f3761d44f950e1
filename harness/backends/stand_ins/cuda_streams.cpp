// The CUDA runtime's functions for streams, events and graphs.
#include "harness/backends/stand_ins/cuda.h"
#include "harness/backends/stand_ins/polls.h"

namespace rankcheck::stand_ins {
namespace {

/// Unlike other statuses, this one does not become the thread's last.
Status answer(Status status, bool has_happened) {
  return status == Status::success && !has_happened ? Status::not_ready : status;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
extern "C" {

Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return Status::success;
}

Status cudaStreamCreateWithPriority(StreamHandle* handle, unsigned /*flags*/, int priority) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    *handle = &machine.streams.create(Devices::current(), priority);
  });
}

Status cudaStreamCreateWithFlags(StreamHandle* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

Status cudaStreamCreate(StreamHandle* handle) { return cudaStreamCreateWithFlags(handle, 0); }

Status cudaStreamDestroy(StreamHandle /*handle*/) { return Status::success; }

Status cudaStreamGetPriority(StreamHandle handle, int* priority) {
  return call(
      [&](Machine& machine, Lock& /*lock*/) { *priority = machine.stream_of(handle).priority; });
}

Status cudaStreamSynchronize(StreamHandle handle) {
  return call([&](Machine& machine, Lock& lock) {
    Stream& stream = machine.stream_of(handle);
    if (stream.capture != nullptr) return Status::not_while_capturing;
    machine.synchronize(lock, machine.streams.record(stream));
    return after_waiting(machine);
  });
}

Status cudaStreamQuery(StreamHandle handle) {
  thread_local Event end;  // It keeps the count of the polls, for as long as they ask the same.
  bool has_happened = false;
  const Status status = call([&](Machine& machine, Lock& lock) {
    Event now = machine.streams.record(machine.stream_of(handle));
    if (now.clock != end.clock || now.stream != end.stream) end = std::move(now);
    has_happened = machine.poll(lock, end);
  });
  return answer(status, has_happened);
}

Status cudaStreamWaitEvent(StreamHandle handle, const Event* event, unsigned /*flags*/) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    machine.streams.wait(machine.stream_of(handle), *event);
  });
}

Status cudaLaunchHostFunc(StreamHandle handle, void (*function)(void*), void* argument) {
  Machine::instance().submit(handle, {.name = "cudaLaunchHostFunc"}, [=] { function(argument); });
  return Status::success;
}

Status cudaStreamAddCallback(StreamHandle handle, void (*function)(StreamHandle, Status, void*),
                             void* argument, unsigned /*flags*/) {
  Machine::instance().submit(handle, {.name = "cudaStreamAddCallback"},
                             [=] { function(handle, Status::success, argument); });
  return Status::success;
}

Status cudaEventCreateWithFlags(Event** event, unsigned /*flags*/) {
  return call([&](Machine& /*machine*/, Lock& /*lock*/) { *event = new Event; });
}

Status cudaEventCreate(Event** event) { return cudaEventCreateWithFlags(event, 0); }

Status cudaEventDestroy(Event* event) {
  return call([&](Machine& /*machine*/, Lock& /*lock*/) { delete event; });
}

Status cudaEventRecord(Event* event, StreamHandle handle) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    *event = machine.streams.record(machine.stream_of(handle));
  });
}

Status cudaEventRecordWithFlags(Event* event, StreamHandle handle, unsigned /*flags*/) {
  return cudaEventRecord(event, handle);
}

Status cudaEventSynchronize(const Event* event) {
  return call([&](Machine& machine, Lock& lock) {
    machine.synchronize(lock, *event);
    return after_waiting(machine);
  });
}

Status cudaEventQuery(Event* event) {
  bool has_happened = false;
  const Status status =
      call([&](Machine& machine, Lock& lock) { has_happened = machine.poll(lock, *event); });
  return answer(status, has_happened);
}

Status cudaEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return Status::success;
}

Status cudaEventElapsedTime_v2(float* milliseconds, const Event* start, const Event* end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

// Graphs. An executable one is a copy.

/// torch's NCCL watchdogs poll in the thread-local mode, so that they disturb no capture.
Status cudaThreadExchangeStreamCaptureMode(int* mode) {
  constexpr int kThreadLocal = 1;
  thread_local int own = 0;
  std::swap(own, *mode);
  Poller::of_this_thread().is_watchdog = own == kThreadLocal;
  return Status::success;
}

Status cudaStreamBeginCapture(StreamHandle handle, int /*mode*/) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    static unsigned long long captures = 0;
    Stream& stream = machine.stream_of(handle);
    if (&stream != handle) return Status::not_while_capturing;  // It is a default stream.
    stream.capture = new Graph{.tasks = {}, .id = ++captures};
    return Status::success;
  });
}

Status cudaStreamEndCapture(StreamHandle handle, Graph** graph) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    *graph = machine.stream_of(handle).capture;
    if (*graph == nullptr) return Status::invalid_value;
    if (machine.streams.end_capture(machine.stream_of(handle))) return Status::success;
    *graph = nullptr;
    return Status::unjoined_capture;
  });
}

/// The parameters after these differ between CUDA 12 and 13.
Status cudaStreamGetCaptureInfo(StreamHandle handle, int* is_capturing, unsigned long long* id,
                                Graph** graph) {
  return call([&](Machine& machine, Lock& /*lock*/) {
    Graph* const capture = machine.stream_of(handle).capture;
    *is_capturing = capture != nullptr ? 1 : 0;
    if (capture != nullptr && id != nullptr) *id = capture->id;
    if (capture != nullptr && graph != nullptr) *graph = capture;
  });
}

Status cudaStreamGetCaptureInfo_v2(StreamHandle handle, int* is_capturing, unsigned long long* id,
                                   Graph** graph) {
  return cudaStreamGetCaptureInfo(handle, is_capturing, id, graph);
}

Status cudaStreamIsCapturing(StreamHandle handle, int* is_capturing) {
  return cudaStreamGetCaptureInfo(handle, is_capturing, nullptr, nullptr);
}

Status cudaGraphGetNodes(const Graph* graph, void* nodes, std::size_t* count) {
  *count = graph->tasks.size();
  return nodes == nullptr ? Status::success : refuse("a look at a CUDA graph's nodes");
}

Status cudaGraphInstantiate(Graph** executable, const Graph* graph) {
  *executable = new Graph(*graph);
  return Status::success;
}

Status cudaGraphInstantiateWithFlags(Graph** executable, const Graph* graph) {
  return cudaGraphInstantiate(executable, graph);
}

Status cudaGraphLaunch(const Graph* executable, StreamHandle handle) {
  return call([&](Machine& machine, Lock& lock) {
    machine.enqueue(std::move(lock), machine.stream_of(handle), executable->tasks);
    machine.wait_for_turn(handle);  // So that its random numbers are drawn before any later ones.
  });
}

/// The graph itself stays, since events that were recorded in it still point to it.
Status cudaGraphDestroy(Graph* graph) {
  graph->tasks.clear();
  return Status::success;
}

Status cudaGraphExecDestroy(Graph* executable) {
  delete executable;
  return Status::success;
}

// An object that a graph is to keep alive is kept for good.

Status cudaUserObjectCreate(void** object, void* data) {
  *object = data;
  return Status::success;
}

Status cudaGraphRetainUserObject() { return Status::success; }
Status cudaUserObjectRelease() { return Status::success; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace rankcheck::stand_ins
