// What python/rankcheck/_probe/library.py calls, so that Python ranks have the same fork server,
// devices and probe as C++ ones. These are C functions, so the library does not depend on Python.
// Most return {"value": ...} or {"error": "..."}, which lasts until that thread's next call. The
// one that stores a tensor is called too often for JSON.
#include <ATen/ATen.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "harness/job/inputs.h"
#include "harness/rank/probe/disruptor.h"
#include "harness/rank/probe/probe.h"
#include "harness/rank/setup.h"
#include "harness/support/choices.h"

namespace rankcheck {
namespace {

/// Set in a forked rank, for the rest of its life.
struct PythonRank {
  ForkedRank forked;
  std::vector<at::Device> devices;
  Probe& probe;
};
PythonRank* this_rank = nullptr;

/// The value of a `call` that returns nothing is null.
template <std::invocable Call>
const char* answer(const Call& call) {
  thread_local std::string text;
  try {
    Json value;
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
    } else {
      value = call();
    }
    text = to_text({{"value", value}});
  } catch (const c10::Error& error) {
    text = to_text({{"error", error.what_without_backtrace()}});
  } catch (const std::exception& error) {
    text = to_text({{"error", error.what()}});
  }
  return text.c_str();
}

template <NamedEnum Enum>
void require_known(const char* what, const Json& names) {
  for (const auto& name : names.get<std::vector<std::string>>()) {
    if (!from_name<Enum>(name)) throw HarnessError(unknown_name(what, name, Names<Enum>::names));
  }
}

Greeting read_greeting(const Json& json) {
  require_known<Strategy>("strategy", json.at("strategies"));
  require_known<Precision>("precision", json.at("precisions"));
  require_known<Feature>("feature", json.at("features"));
  return json.get<Greeting>();
}

/// torch.distributed can be told an interface for Gloo, but not an address.
std::optional<std::string> interface_with(const std::string& address) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    std::array<char, NI_MAXHOST> host{};
    if (each->ifa_addr != nullptr &&
        ::getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), host.data(), host.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0 &&
        address == host.data()) {
      return each->ifa_name;
    }
  }
  return std::nullopt;
}

Json start_rank(ForkedRank forked) {
  std::vector<at::Device> devices = open_devices(forked.spec.job.backend, seat_of(forked));
  std::srand(static_cast<unsigned>(private_seed(forked)));
  Probe& probe = Probe::start(forked.folder(), forked.place.rank, devices);
  arm_disruption(forked, probe);
  this_rank = new PythonRank{std::move(forked), std::move(devices), probe};

  const ForkedRank& rank = this_rank->forked;
  const LaunchSpec& spec = rank.spec;
  Json names = Json::array();
  for (const at::Device device : this_rank->devices) names.push_back(device.str());
  const fs::path case_folder = spec.case_folder;
  const IdRange ids = training_ids(spec.job, rank.place.rank);
  return {
      {"job", spec.job},
      {"rank", rank.place.rank},
      {"local_rank", rank.place.local_rank},
      {"local_processes", rank.place.local_processes},
      {"devices", names},
      {"private_seed", private_seed(rank)},
      {"inputs_file", inputs_file(case_folder).string()},
      {"training_ids", Json::array({ids.first, ids.count})},
      {"checkpoint_folder", checkpoints_folder(rank.folder()).string()},
      {"resume_from", spec.resume_from ? Json((case_folder / *spec.resume_from).string()) : Json()},
      {"address", spec.address},
      {"interface", interface_with(spec.address)},
      {"store_address", spec.store_address},
      {"store_port", spec.store_port},
      {"store_listener", rank.store_listener.is_open() ? Json(rank.store_listener.get()) : Json()},
      {"timeout_s", spec.transport_timeout_s}};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Returns a rank's description in each child, with its devices open and its probe running, and
/// null in the server once there is nothing left to serve.
const char* rankcheck_serve(const char* greeting_json, pid_t (*fork)()) {
  return answer([=] {
    const Greeting greeting = read_greeting(Json::parse(greeting_json));
    if (greeting.absent) {
      Channel(Descriptor(Channel::kInherited), "the command").send(greeting);
      return Json();
    }
    std::optional<ForkedRank> rank = greet_and_serve(requested_backend().value(), greeting, fork);
    return rank ? start_rank(*std::move(rank)) : Json();
  });
}

const char* rankcheck_record(const char* event, const char* fields_json) {
  return answer([=] { this_rank->probe.record(event, Json::parse(fields_json)); });
}

const char* rankcheck_record_checkpoint(const char* path) {
  return answer([=] { this_rank->probe.record_checkpoint(path); });
}

/// Returns where in the trace's tensors file these bytes begin.
std::int64_t rankcheck_store(const char* bytes, std::size_t count) noexcept {
  return this_rank->probe.store({bytes, count}).front();
}

const char* rankcheck_take_infinity() { return answer(take_infinity); }

const char* rankcheck_synchronize() {
  return answer([] { synchronize_devices(this_rank->devices); });
}

[[noreturn]] void rankcheck_linger(bool returned) {
  this_rank->forked.linger(returned ? Ending::returned : Ending::threw);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rankcheck
