// What `validate` measures, as the key "hardware" of results.json holds it. docs/files.md
// describes each key.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/json.h"

namespace rankcheck {
namespace validate {

enum class Level : std::uint8_t { quick, standard, soak };

enum class Stage : std::uint8_t { inventory, collectives, links, arithmetic, training };

enum class Operation : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  all_to_all,
  send_receive,
};

enum class Part : std::uint8_t { device, link, host };

}  // namespace validate

template <>
struct Names<validate::Level> {
  static constexpr auto names = name_list("quick", "standard", "soak");
};
template <>
struct Names<validate::Stage> {
  static constexpr auto names =
      name_list("inventory", "collectives", "links", "arithmetic", "training");
};
template <>
struct Names<validate::Operation> {
  static constexpr auto names = name_list("all-reduce", "all-gather", "reduce-scatter", "broadcast",
                                          "all-to-all", "send-receive");
};
template <>
struct Names<validate::Part> {
  static constexpr auto names = name_list("device", "link", "host");
};

namespace validate {

using Facts = std::map<std::string, std::string>;

struct Host {
  std::string name;  ///< Unique in a run.
  std::vector<int> ranks = {};
  int gpus = 0;
  Facts facts = {};
};

struct Device {
  int rank = 0;
  std::string host = {};
  std::optional<int> gpu = {};  ///< Its index on the host. A CPU has none.
  std::string model = {};
  std::optional<std::string> bus_id = {};
  std::optional<std::int64_t> memory_bytes = {};
  std::vector<int> peer_access = {};  ///< The host's GPUs whose memory it can address.
};

/// Of one piece of work, over its tries.
struct Timing {
  double best_s = 0;
  double median_s = 0;
  std::int64_t tries = 0;
};

/// What came of comparing outputs with what they had to be.
struct Tally {
  std::int64_t checks = 0;
  std::int64_t wrong = 0;      ///< Elements.
  std::int64_t unwritten = 0;  ///< The wrong ones that are as they were before the call.
  std::optional<std::string> first_wrong = {};
};

struct CollectiveFigures {
  Operation operation = Operation::all_reduce;
  std::string dtype;
  std::int64_t bytes = 0;  ///< As nccl-tests counts them.
  Tally tally = {};
  std::optional<Timing> timing = {};
  std::optional<double> algbw = {};  ///< In GB/s, as are all bandwidths.
  std::optional<double> busbw = {};
};

/// One direction between two ranks.
struct LinkFigures {
  int from = 0;
  int to = 0;
  std::int64_t bytes = 0;
  Tally tally = {};
  Timing timing = {};
  double bandwidth = 0;  ///< Of the best try.
  /// The best time with no other traffic. Only a link that seemed slow is timed that way.
  std::optional<double> alone_s = {};
};

/// One of the bit patterns that a device gave for a workload.
struct Answer {
  std::string digest;
  std::int64_t runs = 0;
  double error = 0;       ///< Against the oracle, relative to the size of its result.
  bool explained = true;  ///< Rounding can account for the error.
};

struct ArithmeticFigures {
  int rank = 0;
  std::string workload;
  std::int64_t runs = 0;
  std::vector<Answer> answers = {};  ///< The first few. A sound device has one.
  std::optional<Timing> timing = {};
  std::optional<double> gflops = {};
};

/// A part that findings point to.
struct Suspect {
  Part part = Part::device;
  std::vector<int> ranks;  ///< A device's one, a link's two, or all of a host's.
  std::string name;
  std::vector<std::string> kinds = {};  ///< Each "check/kind" that it is suspected for.
};

struct Hardware {
  Level level = Level::quick;
  Backend backend = Backend::gloo;
  bool shared_gpus = false;
  std::vector<Suspect> suspects;
  std::vector<std::string> notes;  ///< What a reader of the verdict should know.
  std::vector<Host> hosts;
  std::vector<Device> devices;  ///< By rank.
  std::vector<CollectiveFigures> collectives;
  std::vector<LinkFigures> links;
  std::vector<ArithmeticFigures> arithmetic;

  [[nodiscard]] int ranks() const { return static_cast<int>(devices.size()); }
  [[nodiscard]] bool has_real_gpus() const { return backend == Backend::nccl; }
  [[nodiscard]] const Host& host_of(int rank) const {
    return *std::ranges::find(hosts, devices.at(rank).host, &Host::name);
  }
  [[nodiscard]] bool crosses_hosts(const LinkFigures& link) const {
    return devices.at(link.from).host != devices.at(link.to).host;
  }
};

RANKCHECK_JSON_FIELDS(Host, name, ranks, gpus, facts)
RANKCHECK_JSON_FIELDS(Device, rank, host, gpu, model, bus_id, memory_bytes, peer_access)
RANKCHECK_JSON_FIELDS(Timing, best_s, median_s, tries)
RANKCHECK_JSON_FIELDS(Tally, checks, wrong, unwritten, first_wrong)
RANKCHECK_JSON_FIELDS(CollectiveFigures, operation, dtype, bytes, tally, timing, algbw, busbw)
RANKCHECK_JSON_FIELDS(LinkFigures, from, to, bytes, tally, timing, bandwidth, alone_s)
RANKCHECK_JSON_FIELDS(Answer, digest, runs, error, explained)
RANKCHECK_JSON_FIELDS(ArithmeticFigures, rank, workload, runs, answers, timing, gflops)
RANKCHECK_JSON_FIELDS(Suspect, part, ranks, name, kinds)
RANKCHECK_JSON_FIELDS(Hardware, level, backend, shared_gpus, suspects, notes, hosts, devices,
                      collectives, links, arithmetic)

/// Of an even number of values, the lower of the two in the middle. There must be one.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// In billions a second: GB/s of bytes, GFLOP/s of operations.
inline double rate(double amount, double seconds) { return amount / seconds / 1e9; }

}  // namespace validate
}  // namespace rankcheck
