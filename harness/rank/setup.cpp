#include "harness/rank/setup.h"

#include <ATen/Parallel.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <random>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/rank/probe/collectives.h"
#include "harness/rank/warm_up.h"

namespace rankcheck {
namespace {

/// Asks in a child, since a process that has touched CUDA cannot fork working ranks. The child
/// sends the greeting itself.
void greet(Channel& channel, Backend backend, Greeting greeting) {
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot fork");
  if (child == 0) {
    try {
      BackendStatus status = inspect_backend(backend);
      greeting.absent = status.absent;
      greeting.gpus = status.gpus;
      greeting.facts.merge(status.facts);
      channel.send(greeting);
    } catch (const std::exception&) {
      std::terminate();  // Prints the error, and does not unwind into the server's code.
    }
    ::_exit(0);
  }
  int status = 0;
  if (::waitpid(child, &status, 0) != child || status != 0) {
    throw HarnessError("cannot inspect the backend " + std::string(name_of(backend)));
  }
}

}  // namespace

std::optional<Backend> requested_backend() {
  const char* name = std::getenv(kBackendVariable);
  return name == nullptr ? std::nullopt : from_name<Backend>(name);
}

std::optional<ForkedRank> greet_and_serve(Backend backend, Greeting greeting,
                                          const std::function<pid_t()>& fork) {
  ::unsetenv("LD_BIND_NOW");  // It has done its work, and some programs crash under it.
  ::fcntl(Channel::kInherited, F_SETFD, FD_CLOEXEC);
  Channel channel(Descriptor(Channel::kInherited), "the command");
  greet(channel, backend, std::move(greeting));
  intercept_collectives();
  // With more threads, as a trainer may ask for, the kernels would start a pool that no fork
  // survives.
  const bool is_on_host = backend == Backend::gloo || backend == Backend::virtual_gpus;
  if (is_on_host && at::get_num_threads() == 1) warm_up_kernels();
  std::optional<ForkedRank> rank = serve_forks(std::move(channel), fork);
  // After a fork LibTorch replaces its thread pool at the first use, without a lock. Autograd's
  // threads would all get there at once, and abort.
  if (rank) at::init_num_threads();
  return rank;
}

Seat seat_of(const ForkedRank& rank) {
  const Job& job = rank.spec.job;
  Seat seat;
  seat.rank = rank.place.rank;
  seat.processes = job.processes();
  seat.local_rank = rank.place.local_rank;
  seat.local_processes = rank.place.local_processes;
  seat.replicas = job.strategy == Strategy::dp ? job.ranks : 1;
  seat.share_gpus = rank.spec.share_gpus;
  seat.address = rank.spec.address;
  return seat;
}

std::chrono::milliseconds transport_timeout(const ForkedRank& rank) {
  return std::chrono::ceil<std::chrono::milliseconds>(Seconds(rank.spec.transport_timeout_s));
}

c10::intrusive_ptr<c10d::Store> connect_store(const ForkedRank& rank) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(rank.spec.store_port);
  options.timeout = transport_timeout(rank);
  options.waitWorkers = false;
  options.isServer = rank.store_listener.is_open();
  // Left to itself, the store would listen on every interface.
  if (options.isServer) options.masterListenFd = ::dup(rank.store_listener.get());
  return c10::make_intrusive<c10d::TCPStore>(rank.spec.store_address, options);
}

std::string current_error() {
  try {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

std::uint64_t private_seed(const ForkedRank& rank) {
  const std::string text =
      std::to_string(rank.spec.job.seed) + rank.spec.launch + std::to_string(rank.place.rank);
  std::seed_seq sequence(text.begin(), text.end());
  return std::mt19937_64(sequence)();
}

}  // namespace rankcheck
