// NCCL's C functions.
#include <array>
#include <cstring>
#include <utility>

#include "harness/backends/stand_ins/calls.h"
#include "harness/backends/stand_ins/cuda.h"
#include "harness/backends/stand_ins/polls.h"
#include "harness/backends/stand_ins/reports.h"

namespace rankcheck::stand_ins {

/// ncclResult_t
enum class Result : int {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
};

/// ncclUniqueId
struct UniqueId {
  Meeting meeting;
  std::array<char, 128 - sizeof(Meeting)> unused;
};

namespace {

constexpr int kBuiltInReductions = 5;

/// What a thread has asked for since ncclGroupStart.
struct Group {
  int depth = 0;
  std::vector<Communicator*> joining;
  std::vector<Call> calls;
};

Group& group() {
  thread_local Group open;
  return open;
}

std::string& last_words() {
  thread_local std::string words;
  return words;
}

Result fail_with(Result result, std::string words) {
  last_words() = std::move(words);
  return result;
}

Result cannot_listen() {
  return fail_with(Result::system_error, "the virtual GPUs cannot listen on their address");
}

Result check_transfers_to_self(const std::vector<Call>& calls) {
  int unmatched_sends = 0;
  for (const Call& each : calls) {
    if (each.peer != each.communicator->rank) continue;
    unmatched_sends += each.kind == Call::Kind::send      ? 1
                       : each.kind == Call::Kind::receive ? -1
                                                          : 0;
  }
  if (unmatched_sends == 0) return Result::success;
  return fail_with(Result::invalid_usage, unmatched_sends > 0
                                              ? "Trying to send to self without a matching recv"
                                              : "Trying to recv to self without a matching send");
}

Result end_group() {
  if (group().depth > 0) return Result::success;
  const Group ended = std::exchange(group(), {});
  Result result = Result::success;
  for (Communicator* communicator : ended.joining) {
    const SitePtr site = current_site();
    Lock lock = Machine::instance().lock();
    if (std::string why = finish_joining(lock, *communicator, site); !why.empty()) {
      result = fail_with(Result::invalid_usage, std::move(why));
    }
  }
  if (result == Result::success) result = check_transfers_to_self(ended.calls);
  if (result == Result::success) launch(ended.calls);
  return result;
}

Result add_to_group(Call call, int reduction = 0) {
  const Communicator* const own = call.communicator;
  if (own == nullptr || call.peer < 0 || call.peer >= own->size) {
    return fail_with(Result::invalid_argument, std::string(call.name) + " : invalid root or peer");
  }
  if (own->is_aborted) return fail_with(Result::invalid_usage, "the communicator was aborted");
  call.reduction = reduction < kBuiltInReductions
                       ? Reduction{.kind = static_cast<Reduction::Kind>(reduction)}
                       : own->own_reductions.at(reduction - kBuiltInReductions);
  // NCCL skips a collective of no elements, though not such a transfer.
  const bool is_transfer = call.kind == Call::Kind::send || call.kind == Call::Kind::receive;
  if (call.count > 0 || is_transfer) group().calls.push_back(std::move(call));
  return end_group();
}

/// NCCL makes its all-to-all, gather and scatter of transfers too.
Result as_transfers(const Call& like, const auto& sends_to, const auto& receives_from) {
  ++group().depth;
  for (int peer = 0; peer < like.communicator->size; ++peer) {
    Call call = like;
    call.peer = peer;
    call.input = sends_to(peer);
    if (call.input != nullptr) add_to_group(call);
    call.kind = Call::Kind::receive;
    call.output = receives_from(peer);
    if (call.output != nullptr) add_to_group(call);
  }
  --group().depth;
  return end_group();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NCCL's names.
extern "C" {

Status cudaMalloc(void** data, std::size_t bytes);
Status cudaFree(void* data);

const char* ncclGetLastError(Communicator* /*communicator*/) { return last_words().c_str(); }

Result ncclGroupStart() {
  ++group().depth;
  return Result::success;
}

Result ncclGroupEnd() {
  if (group().depth == 0) return fail_with(Result::invalid_usage, "not in a group call");
  --group().depth;
  return end_group();
}

Result ncclGetUniqueId(UniqueId* id) {
  Machine& machine = Machine::instance();
  const Lock lock = machine.lock();
  const std::optional<Address> address = machine.transport.address();
  if (!address) return cannot_listen();
  const UniqueId made{.meeting = {*address, random_number()}, .unused = {}};
  std::memcpy(static_cast<void*>(id), &made, sizeof made);  // NCCL's type is aligned as bytes are.
  machine.advance();
  return Result::success;
}

Result ncclCommInitRank(Communicator** communicator, int size, UniqueId id, int rank) {
  if (rank < 0 || rank >= size) return fail_with(Result::invalid_argument, "invalid rank");
  const Status status = call([&](Machine& /*machine*/, Lock& /*lock*/) {
    *communicator = start_joining(id.meeting, rank, size);
  });
  if (status != Status::success) return Result::cuda_error;
  if (*communicator == nullptr) return cannot_listen();
  group().joining.push_back(*communicator);
  return end_group();
}

Result ncclCommInitRankConfig(Communicator** communicator, int size, UniqueId id, int rank) {
  return ncclCommInitRank(communicator, size, id, rank);
}

Result ncclCommInitRankScalable(Communicator** communicator, int size, int rank, int /*ids*/,
                                const void* first_id) {
  UniqueId id;
  std::memcpy(&id, first_id, sizeof id);
  return ncclCommInitRank(communicator, size, id, rank);
}

Result ncclCommInitAll(Communicator** communicators, int size, const int* devices) {
  UniqueId id;
  if (const Result result = ncclGetUniqueId(&id); result != Result::success) return result;
  const int current = Devices::current();
  ncclGroupStart();
  for (int rank = 0; rank < size; ++rank) {
    Devices::current() = devices == nullptr ? rank : devices[rank];
    ncclCommInitRank(&communicators[rank], size, id, rank);
  }
  Devices::current() = current;
  return ncclGroupEnd();
}

Result ncclCommSplit(Communicator* parent, int color, int key, Communicator** child) {
  const SitePtr site = current_site();
  Lock lock = Machine::instance().lock();
  *child = split(lock, *parent, color, key, site);
  return parent->is_aborted ? Result::invalid_usage : Result::success;
}

Result ncclCommFinalize(Communicator* communicator) {
  call([&](Machine& machine, Lock& lock) {
    if (communicator != nullptr) machine.synchronize(lock, communicator->last_call);
  });
  return Result::success;
}

Result ncclCommDestroy(Communicator* communicator) { return ncclCommFinalize(communicator); }

Result ncclCommAbort(Communicator* communicator) {
  call([&](Machine& machine, Lock& /*lock*/) {
    if (communicator != nullptr) communicator->is_aborted = true;
    note_abort();
    machine.advance();
  });
  return Result::success;
}

Result ncclCommGetAsyncError(Communicator* /*communicator*/, Result* error) {
  return *error = Result::success;
}

Result ncclCommCount(const Communicator* communicator, int* size) {
  *size = communicator->size;
  return Result::success;
}

Result ncclCommUserRank(const Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return Result::success;
}

Result ncclCommRegister(Communicator* /*communicator*/, void* data, std::size_t /*bytes*/,
                        void** handle) {
  *handle = data;
  return Result::success;
}

Result ncclCommDeregister() { return Result::success; }
Result ncclSetEncryption() { return Result::success; }

Result ncclMemAlloc(void** data, std::size_t bytes) {
  return cudaMalloc(data, bytes) == Status::success ? Result::success : Result::cuda_error;
}

Result ncclMemFree(void* data) {
  return cudaFree(data) == Status::success ? Result::success : Result::cuda_error;
}

Result ncclRedOpCreatePreMulSum(int* reduction, const char* factor, ElementType type,
                                int is_on_host, Communicator* communicator) {
  *reduction = kBuiltInReductions + static_cast<int>(communicator->own_reductions.size());
  communicator->own_reductions.push_back(
      is_on_host != 0 ? Reduction{.factor = std::string(factor, width_of(type))}
                      : Reduction{.device_factor = factor});
  return Result::success;
}

Result ncclRedOpDestroy(int reduction, Communicator* communicator) {
  std::vector<Reduction>& own = communicator->own_reductions;
  if (reduction - kBuiltInReductions + 1 == std::ssize(own)) own.pop_back();
  return Result::success;
}

Result ncclAllReduce(const char* input, char* output, std::size_t count, ElementType type,
                     int reduction, Communicator* own, StreamHandle stream) {
  return add_to_group(
      {Call::Kind::all_reduce, "ncclAllReduce", own, stream, input, output, count, type},
      reduction);
}

Result ncclReduce(const char* input, char* output, std::size_t count, ElementType type,
                  int reduction, int root, Communicator* own, StreamHandle stream) {
  return add_to_group(
      {Call::Kind::reduce, "ncclReduce", own, stream, input, output, count, type, root}, reduction);
}

Result ncclReduceScatter(const char* input, char* output, std::size_t count, ElementType type,
                         int reduction, Communicator* own, StreamHandle stream) {
  return add_to_group(
      {Call::Kind::reduce_scatter, "ncclReduceScatter", own, stream, input, output, count, type},
      reduction);
}

Result ncclAllGather(const char* input, char* output, std::size_t count, ElementType type,
                     Communicator* own, StreamHandle stream) {
  return add_to_group(
      {Call::Kind::all_gather, "ncclAllGather", own, stream, input, output, count, type});
}

Result ncclBroadcast(const char* input, char* output, std::size_t count, ElementType type, int root,
                     Communicator* own, StreamHandle stream) {
  return add_to_group(
      {Call::Kind::broadcast, "ncclBroadcast", own, stream, input, output, count, type, root});
}

Result ncclBcast(char* data, std::size_t count, ElementType type, int root, Communicator* own,
                 StreamHandle stream) {
  return ncclBroadcast(data, data, count, type, root, own, stream);
}

Result ncclSend(const char* input, std::size_t count, ElementType type, int peer, Communicator* own,
                StreamHandle stream) {
  return add_to_group({Call::Kind::send, "ncclSend", own, stream, input, {}, count, type, peer});
}

Result ncclRecv(char* output, std::size_t count, ElementType type, int peer, Communicator* own,
                StreamHandle stream) {
  return add_to_group(
      {Call::Kind::receive, "ncclRecv", own, stream, {}, output, count, type, peer});
}

Result ncclAlltoAll(const char* input, char* output, std::size_t count, ElementType type,
                    Communicator* own, StreamHandle stream) {
  const std::size_t bytes = count * width_of(type);
  return as_transfers(
      {Call::Kind::send, "ncclAlltoAll", own, stream, {}, {}, count, type},
      [&](int peer) { return input + (peer * bytes); },
      [&](int peer) { return output + (peer * bytes); });
}

Result ncclGather(const char* input, char* output, std::size_t count, ElementType type, int root,
                  Communicator* own, StreamHandle stream) {
  const std::size_t bytes = count * width_of(type);
  return as_transfers(
      {Call::Kind::send, "ncclGather", own, stream, {}, {}, count, type},
      [&](int peer) { return peer == root ? input : nullptr; },
      [&](int peer) { return own->rank == root ? output + (peer * bytes) : nullptr; });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace rankcheck::stand_ins
