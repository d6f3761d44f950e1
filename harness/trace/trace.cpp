#include "harness/trace/trace.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/support/json.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {
namespace {

/// Unlike Json, it keeps no order of keys, and so does not copy an object's values as it grows.
using Event = nlohmann::json;

/// An error goes into results.json and onto the console. The rank's log has all of it.
constexpr std::size_t kLongestErrorBytes = 65'536;

/// Folds a rank's events into its trace.
class TraceParser {
 public:
  TraceParser(Trace& trace, std::string_view tensor_bytes)
      : trace_(trace), tensor_bytes_(tensor_bytes) {}

  void add(const Event& event) {
    const auto type = event.at("event").get<std::string>();
    if (type == "start") {
      start(event);
    } else if (type == "connected") {
      trace_.connected = true;
    } else if (type == "forward") {
      forward(event);
    } else if (type == "step") {
      step(event);
    } else if (type == "claim" && event.at("name") == "loss_scale") {
      claimed_scale_ = tensor(event.at("value")).values().at(0);
    } else if (type == "claim") {
      trace_.claims.push_back({.name = event.at("name"),
                               .value = tensor(event.at("value")),
                               .steps_done = steps_done(),
                               .mid_step = !trace_.unfinished_step.empty()});
    } else if (type == "checkpoint") {
      trace_.checkpoints.push_back({.path = event.at("path"), .steps_done = steps_done()});
    } else if (type == "write") {
      trace_.written_files.push_back(event.at("path"));
    } else if (type == "file") {
      trace_.file_operations.push_back(steps_done());
    } else if (type == "disruption") {
      trace_.disruption = event.at("what").get<std::string>();
      trace_.disrupted_step = steps_done();
    } else if (type == "group") {
      event.at("members").get_to(members_[event.at("name")]);
    } else if (type == "collective") {
      collective(event);
    } else if (type == "refused" && !trace_.collectives.empty()) {
      trace_.collectives.back().refused = event.value("unsent", true);
    } else if (type == "error") {
      trace_.error = event.at("message").get<std::string>().substr(0, kLongestErrorBytes);
    } else if (type == "unsupported") {
      trace_.unsupported = event.at("what").get<std::string>();
    } else if (type == "finish") {
      if (trace_.devices.empty()) throw HarnessError("it has an end, but no start");
      trace_.finished = true;
    } else {
      throw HarnessError(fmt::format("unexpected event \"{}\"", type));
    }
    if (type != "error" && type != "refused") trace_.ends_in_collective = type == "collective";
  }

 private:
  [[nodiscard]] int steps_done() const { return static_cast<int>(trace_.steps.size()); }

  void start(const Event& event) {
    if (event.at("format") != kTraceFormat) {
      throw HarnessError(fmt::format("its format is {}, and this rankcheck reads {}",
                                     event.at("format").dump(), kTraceFormat));
    }
    event.at("devices").get_to(trace_.devices);
    trace_.watches_files = event.at("watches_files");
  }

  void forward(const Event& event) {
    auto& calls = event.at("training").get<bool>() ? trace_.unfinished_step : trace_.evaluations;
    calls.push_back({.ids = event.at("ids").get<Ids>(),
                     .loss = tensor(event.at("loss")).values().at(0),
                     .batch_device = event.at("batch_device"),
                     .weight_device = event.at("weight_device"),
                     .weight_dtype = event.at("weight_dtype"),
                     .logits_dtype = event.at("logits_dtype"),
                     .steps_done = steps_done()});
    if (event.contains("inputs")) calls.back().inputs = tensor(event.at("inputs"));
    if (event.contains("dropout")) calls.back().dropout = tensor(event.at("dropout"));
    for (const Event& entry : event.value("buffers", Event::array())) {
      calls.back().buffers.push_back({.name = entry.at("name"),
                                      .before = tensor(entry.at("before")),
                                      .gradient = std::nullopt,
                                      .after = tensor(entry.at("after"))});
    }
  }

  void step(const Event& event) {
    std::vector<ParameterStep> parameters;
    for (const Event& entry : event.at("parameters")) {
      const Event& gradient = entry.at("gradient");
      parameters.push_back(
          {.name = entry.at("name"),
           .before = tensor(entry.at("before")),
           .gradient = gradient.is_null() ? std::nullopt : std::optional(tensor(gradient)),
           .after = tensor(entry.at("after")),
           .state_before = state(entry.at("state_before")),
           .state_after = state(entry.at("state_after"))});
    }
    const Event& scale = event.at("loss_scale");
    Step step{.micro_batches = {},
              .parameters = std::move(parameters),
              .learning_rate = event.at("learning_rate"),
              .loss_scale = scale.is_null() ? claimed_scale_ : scale.get<double>(),
              .skipped = event.at("skipped")};
    step.micro_batches.swap(trace_.unfinished_step);
    for (const Forward& call : step.micro_batches) {
      if (step.buffers.empty()) step.buffers = call.buffers;
      for (std::size_t i = 0; i < step.buffers.size(); ++i)
        step.buffers[i].after = call.buffers.at(i).after;
    }
    trace_.steps.push_back(std::move(step));
  }

  void collective(const Event& event) {
    Collective& call = trace_.collectives.emplace_back(Json(event).get<Collective>());
    call.steps_done = steps_done();
    if (call.members.empty()) call.members = members_[call.group];
  }

  TensorData tensor(const Event& entry) {
    TensorData data{.dtype = entry.at("dtype"),
                    .shape = checked_shape(entry.at("shape")),
                    .device = entry.at("device")};
    if (const auto shard = entry.find("shard"); shard != entry.end()) {
      data.shard = {checked_shape(shard->at("whole")), shard->at("offsets").get<Shape>(),
                    shard->at("holders").get<std::vector<int>>()};
    }
    if (!entry.contains("bytes")) return data;
    const auto range = entry.at("bytes").get<Range>();
    if (range.first > range.second || range.second > tensor_bytes_.size()) {
      throw HarnessError("a tensor's bytes are missing");
    }
    auto& storage = storages_[range];
    if (!storage) {
      storage = std::make_shared<const std::string>(
          tensor_bytes_.substr(range.first, range.second - range.first));
    }
    data.storage = storage;
    return data;
  }

  OptimizerState state(const Event& entries) {
    OptimizerState all;
    for (const auto& [key, entry] : entries.items()) all.emplace(key, tensor(entry));
    return all;
  }

  using Range = std::pair<std::size_t, std::size_t>;
  Trace& trace_;
  std::string_view tensor_bytes_;
  std::map<Range, std::shared_ptr<const std::string>> storages_;
  std::optional<double> claimed_scale_;  ///< By a trainer with a loss scaler of its own.
  std::map<std::string, std::vector<int>> members_;  ///< By the name of a group.
};

}  // namespace

std::vector<const ParameterStep*> Step::parameters_and_buffers() const {
  std::vector<const ParameterStep*> all;
  for (const auto* group : {&parameters, &buffers}) {
    for (const ParameterStep& tensor : *group) all.push_back(&tensor);
  }
  return all;
}

const ParameterStep* Step::find(std::string_view name) const {
  for (const auto* group : {&parameters, &buffers}) {
    const auto found = std::ranges::find(*group, name, &ParameterStep::name);
    if (found != group->end()) return &*found;
  }
  return nullptr;
}

Ids Step::ids() const {
  Ids all;
  for (const Forward& batch : micro_batches)
    all.insert(all.end(), batch.ids.begin(), batch.ids.end());
  return all;
}

Trace parse_trace(std::string_view events, std::string_view tensor_bytes) {
  Trace trace;
  TraceParser parser(trace, tensor_bytes);
  for (int line = 1; !trace.damage; ++line) {
    const std::size_t end = events.find('\n');
    if (end == std::string_view::npos) break;
    try {
      parser.add(Event::parse(events.substr(0, end)));
    } catch (const std::exception& error) {
      trace.damage = fmt::format("line {}: {}", line, error.what());
    }
    events.remove_prefix(end + 1);
  }
  return trace;
}

Trace read_trace(const fs::path& launch_folder, int rank) {
  const RankFiles files(launch_folder, rank);
  if (!fs::exists(files.events)) return {};
  // In this order, since a live rank writes a tensor before the event that refers to it.
  const std::string events = read_file(files.events);
  return parse_trace(events, fs::exists(files.tensors) ? read_file(files.tensors) : "");
}

std::vector<Trace> read_traces(const fs::path& launch_folder, int processes) {
  std::vector<Trace> traces(processes);
  for (int rank = 0; rank < processes; ++rank) traces[rank] = read_trace(launch_folder, rank);
  return traces;
}

}  // namespace rankcheck
