// A libFuzzer target for the readers of both kinds of trace, and for what first takes their result.
// ci/sanitize builds and runs it. An input is one rank's events, and then, after an empty line,
// another's. A refusal by exception is fine; a crash, a hang or a broken promise is not.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <numeric>
#include <random>
#include <sstream>

#include "harness/checks/consistency/observation.h"
#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/checks/reference/shards.h"
#include "harness/commands/watch/trace_reader.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace rankcheck {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

std::vector<std::string> lines_of(const std::uint8_t* data, std::size_t size) {
  std::vector<std::string> lines;
  std::istringstream text(std::string(data, data + size));
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

void decode(const TensorData& tensor) try {
  require(std::ssize(tensor.values()) == tensor.element_count());
} catch (const HarnessError&) {
  return;
}

void read_as_run(const std::vector<std::string>& lines) {
  std::string tensor_bytes(256, '\0');
  std::iota(tensor_bytes.begin(), tensor_bytes.end(), '\0');
  std::vector<std::string> events(2);
  for (int rank = 0; const std::string& line : lines) {
    if (line.empty() && std::exchange(rank, 1) == 0) continue;
    events[rank] += line + '\n';
  }
  std::vector<Trace> traces = {parse_trace(events[0], tensor_bytes),
                               parse_trace(events[1], tensor_bytes)};
  const RankSnapshot snapshot = snapshot_of(traces, std::vector<RankEnd>(2));
  for (const Wait& wait : snapshot.waits) {
    require(!wait.absent.empty() || wait.is_mismatch());
    for (const int rank : wait.absent) require(rank == 0 || rank == 1);
  }
  require(snapshot.deadlocked_ranks().size() + snapshot.ranks_to_blame().size() <= 2);
  try {
    assemble_shards(traces, 1 + static_cast<int>(lines.size() % 2));
  } catch (const std::out_of_range&) {
    return;  // The judge makes it the case's error.
  }
  for (const Trace& trace : traces) {
    require(!trace.ends_in_collective || !trace.collectives.empty());
    for (const Claim& claim : trace.claims) decode(claim.value);
    for (const Step& step : trace.steps) {
      for (const ParameterStep* each : step.parameters_and_buffers()) {
        decode(each->before);
        decode(each->after);
        if (each->gradient) decode(*each->gradient);
      }
    }
  }
}

void read_as_watch(const std::vector<std::string>& lines) {
  watch::Observation observation(2);
  try {
    for (int process = 0; const std::string& line : lines) {
      if (line.empty()) {
        process = 1 - process;
      } else {
        observation.add(process, watch::read_event(Json::parse(line)));
      }
    }
  } catch (const std::exception& error) {
    observation.abandon(error.what());
  }
  for (const int process : {0, 1}) {
    static_cast<void>(observation.state());
    static_cast<void>(observation.judge("timed out", {}));
    observation.process_gone(process);
    observation.copy_ended(process, 0, "");
  }
  static_cast<void>(observation.judge({}, {}));
}

/// The same from files, each of whose lines comes in two parts.
void follow_as_watch(const std::vector<std::string>& lines) {
  const TemporaryFolder folder;
  watch::Observation observation(2);
  watch::TraceReader reader(folder.path(), observation);
  for (int process = 0; const std::string& line : lines) {
    if (line.empty()) {
      process = 1 - process;
      continue;
    }
    std::ofstream file(folder.path() / (std::to_string(process) + ".trace"), std::ios::app);
    file << line.substr(0, line.size() / 2) << std::flush;
    require(!reader.read().any_event);
    file << line.substr(line.size() / 2) << '\n' << std::flush;
    reader.read();
    if (observation.state() == watch::RunState::over) break;
  }
  static_cast<void>(observation.judge({}, {}));
}

/// Changes one value somewhere within `json`, most often to another of its type.
void mutate_value(Json& json, std::mt19937& random) {
  using Wide = std::numeric_limits<std::int64_t>;
  using Narrow = std::numeric_limits<int>;
  static const Json kNumbers = {
      0, 1, 2, 3, -1, 8, 1 << 16, Wide::max(), Wide::min(), Narrow::max(), Narrow::min()};
  static const Json kOthers = Json::parse(R"([null, true, false, [], {}, "", [0], [0, 1], 0.5])");
  if (json.is_structured() && !json.empty()) {
    const auto item = std::next(json.begin(), static_cast<int>(random() % json.size()));
    if (random() % 8 != 0) return mutate_value(*item, random);
    if (json.is_array() && random() % 2 == 0) return json.push_back(Json(*item));
    json.erase(item);
  } else if (json.is_boolean()) {
    json = !json.get<bool>();
  } else {
    const Json& choices = json.is_number() ? kNumbers : kOthers;
    json = choices[random() % choices.size()];
  }
}

}  // namespace
}  // namespace rankcheck

/// Nearly every change of bytes spoils the JSON, so most changes are of values and of whole lines.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::string> lines = rankcheck::lines_of(data, size);
  if (lines.empty() || random() % 5 == 0) return LLVMFuzzerMutate(data, size, most);
  const auto any_line = [&] { return lines.begin() + static_cast<int>(random() % lines.size()); };
  const auto line = any_line();
  rankcheck::Json event = rankcheck::Json::parse(*line, nullptr, /*allow_exceptions=*/false);
  if (event.is_discarded() || random() % 8 == 0) {
    lines.erase(line);
  } else if (random() % 8 == 0) {
    lines.insert(any_line(), std::string(*line));
  } else {
    rankcheck::mutate_value(event, random);
    *line = rankcheck::to_text(event);
  }
  std::string text;
  for (const std::string& each : lines) text += each + '\n';
  size = std::min(text.size(), most);
  std::memcpy(data, text.data(), size);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::vector<std::string> lines = rankcheck::lines_of(data, size);
  rankcheck::read_as_run(lines);
  rankcheck::read_as_watch(lines);
  rankcheck::follow_as_watch(lines);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
