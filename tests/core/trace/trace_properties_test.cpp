// What holds for any trace, tried on random ones that go through the writer and the reader.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "harness/checks/liveness/trainer_ranks.h"
#include "harness/trace/trace.h"
#include "harness/trace/trace_writer.h"
#include "tests/core/seeded.h"

namespace rankcheck {
namespace {

constexpr int kSeeds = 20;

/// A line for each thing that a trace holds, with its exact values.
using Facts = std::multiset<std::string>;

std::string fact_of(const TensorData& tensor) {
  return fmt::format("{} {} {} {}", tensor.description(), tensor.device, tensor.bytes(),
                     tensor.shard ? tensor.shard->offsets : Shape());
}

Facts facts_of(const Trace& trace) {
  Facts facts;
  const auto add_calls = [&](const std::vector<Forward>& calls, bool training) {
    for (const Forward& call : calls) {
      facts.insert(fmt::format("call {} {} {} {}", call.steps_done, training, call.ids, call.loss));
    }
  };
  add_calls(trace.evaluations, false);
  add_calls(trace.unfinished_step, true);
  for (int index = 0; const Step& step : trace.steps) {
    add_calls(step.micro_batches, true);
    facts.insert(fmt::format("step {} {} {}", index, step.learning_rate, step.skipped));
    for (const ParameterStep& each : step.parameters) {
      facts.insert(fmt::format("{} {} {} {} {} {}", index, each.name, fact_of(each.before),
                               each.gradient ? fact_of(*each.gradient) : "none",
                               fact_of(each.after), fact_of(each.state_after.at("m"))));
    }
    ++index;
  }
  for (const Claim& each : trace.claims) {
    facts.insert(fmt::format("claim {} {} {}", each.steps_done, each.name, fact_of(each.value)));
  }
  for (const Collective& each : trace.collectives) {
    facts.insert(fmt::format("collective {} {} {}", each.steps_done, each.group, each.options));
  }
  for (const CheckpointClaim& each : trace.checkpoints) {
    facts.insert(fmt::format("checkpoint {} {}", each.steps_done, each.path));
  }
  if (trace.finished) facts.insert("finish");
  return facts;
}

/// Writes a random trace, and notes what a reader is to find after each of its lines.
class RandomTrace {
 public:
  explicit RandomTrace(Dice& dice) : dice_(dice) {
    write({{"event", "start"}, {"format", 1}, {"devices", {"cpu"}}, {"watches_files", true}});
    for (int count = dice.between(1, 15); count > 0; --count) {
      (this->*dice.pick(std::array{&RandomTrace::call, &RandomTrace::step, &RandomTrace::claim,
                                   &RandomTrace::collective, &RandomTrace::checkpoint}))();
    }
    facts_.insert("finish");
    write({{"event", "finish"}});
  }

  [[nodiscard]] Trace read() const { return read_trace(folder_.path(), 0); }
  [[nodiscard]] std::string events() const { return read_file(files_.events); }
  [[nodiscard]] std::string tensors() const { return read_file(files_.tensors); }

  std::vector<Facts> after_lines = {{}};

 private:
  void write(Json fields) {
    const std::string event = fields.at("event");
    fields.erase("event");
    writer_.write(event, fields);
    after_lines.push_back(facts_);
  }

  std::string text() {
    const auto pieces = name_list("a", "\n", "\"", "\\", "é", "語", "}", "\t", "\x7f", "/", " ");
    std::string made;
    while (!dice_.one_in(4)) made += dice_.pick(pieces);
    return made;
  }

  /// Its few values make equal tensors common, which the writer stores once.
  TensorData tensor() {
    Shape shape(dice_.between(0, 2));
    for (std::int64_t& size : shape) size = dice_.between(0, 3);
    std::vector<float> values(TensorData{.dtype = {}, .shape = shape}.element_count());
    for (float& value : values) value = dice_.pick(std::array{0.F, -0.F, 1.F / 3, NAN, HUGE_VALF});
    TensorData made = TensorData::of(values, shape);
    made.device = dice_.pick(name_list("cpu", "cuda:3"));
    if (dice_.one_in(4)) made.shard = {shape, Shape(shape.size(), 1), {0, 1}};
    return made;
  }

  Json stored(const TensorData& data) {
    Json entry = {{"dtype", data.dtype}, {"shape", data.shape}, {"device", data.device}};
    entry["bytes"] = writer_.store(data.bytes());
    if (const auto& at = data.shard) {
      entry["shard"] = {{"whole", at->whole}, {"offsets", at->offsets}, {"holders", at->holders}};
    }
    return entry;
  }

  void call() {
    const bool training = !dice_.one_in(3);
    Ids ids(dice_.between(0, 3));
    for (std::int64_t& id : ids) id = dice_.between(0, 99'999);
    const float loss = static_cast<float>(dice_.between(-9, 9)) / 7;
    facts_.insert(fmt::format("call {} {} {} {}", steps_, training, ids, double{loss}));
    write({{"event", "forward"},
           {"training", training},
           {"ids", ids},
           {"loss", stored(TensorData::of(std::array{loss}, {}))},
           {"batch_device", "cpu"},
           {"weight_device", "cpu"},
           {"weight_dtype", "float32"},
           {"logits_dtype", "float32"}});
  }

  void step() {
    Json parameters = Json::array();
    while (!dice_.one_in(3)) {
      const std::string name = text();
      const std::array all = {tensor(), tensor(), tensor(), tensor()};
      const bool has_gradient = !dice_.one_in(3);
      facts_.insert(fmt::format("{} {} {} {} {} {}", steps_, name, fact_of(all[0]),
                                has_gradient ? fact_of(all[1]) : "none", fact_of(all[2]),
                                fact_of(all[3])));
      parameters.push_back({{"name", name},
                            {"before", stored(all[0])},
                            {"gradient", has_gradient ? stored(all[1]) : Json()},
                            {"after", stored(all[2])},
                            {"state_before", Json::object()},
                            {"state_after", {{"m", stored(all[3])}}}});
    }
    const double rate = 1.0 / dice_.between(1, 1'000'000);
    const bool skipped = dice_.one_in(3);
    facts_.insert(fmt::format("step {} {} {}", steps_++, rate, skipped));
    write({{"event", "step"},
           {"skipped", skipped},
           {"learning_rate", rate},
           {"loss_scale", nullptr},
           {"parameters", parameters}});
  }

  void claim() {
    const std::string name = text();
    const TensorData value = tensor();
    facts_.insert(fmt::format("claim {} {} {}", steps_, name, fact_of(value)));
    write({{"event", "claim"}, {"name", name}, {"value", stored(value)}});
  }

  void collective() {
    const std::array words = {text(), text()};
    facts_.insert(fmt::format("collective {} {} {}", steps_, words[0], words[1]));
    write({{"event", "collective"},
           {"operation", "barrier"},
           {"group", words[0]},
           {"group_size", 2},
           {"inputs", Json::array()},
           {"outputs", Json::array()},
           {"options", words[1]}});
  }

  void checkpoint() {
    const std::string path = text();
    facts_.insert(fmt::format("checkpoint {} {}", steps_, path));
    write({{"event", "checkpoint"}, {"path", path}});
  }

  Dice& dice_;
  TemporaryFolder folder_;
  RankFiles files_{folder_.path(), 0};
  TraceWriter writer_{files_};
  Facts facts_;
  int steps_ = 0;
};

TEST(AnyTrace, ReadsBackBitForBit) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const RandomTrace written(dice);
    const Trace trace = written.read();
    EXPECT_EQ(trace.damage, std::nullopt);
    EXPECT_EQ(facts_of(trace), written.after_lines.back());
  });
}

TEST(AnyTrace, CutAnywhereHasItsWholeLinesAndIsUnfinished) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const RandomTrace written(dice);
    std::string events = written.events();
    events.resize(dice.between(0, static_cast<int>(events.size()) - 1));
    const Trace trace = parse_trace(events, written.tensors());
    EXPECT_FALSE(trace.damage || trace.finished);
    EXPECT_EQ(facts_of(trace), written.after_lines.at(std::ranges::count(events, '\n')));
  });
}

TEST(AnyTrace, WithItsTensorsCutIsDamagedAndKeepsWhatCameBefore) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const RandomTrace written(dice);
    std::string tensors = written.tensors();
    if (tensors.empty()) return;
    tensors.resize(dice.between(0, static_cast<int>(tensors.size()) - 1));
    const Trace trace = parse_trace(written.events(), tensors);
    EXPECT_TRUE(trace.damage && !trace.finished);
    EXPECT_THAT(written.after_lines, testing::Contains(facts_of(trace)));
  });
}

TEST(AnyTrace, WithALineBrokenOffSaysWhichAndKeepsWhatCameBefore) {
  for_each_seed(kSeeds, [](Dice& dice) {
    const RandomTrace written(dice);
    std::string events = written.events();
    const std::size_t at = dice.between(0, static_cast<int>(events.size()) - 2);
    const std::size_t from = events[at] == '\n' ? at - 1 : at;
    events.erase(from, events.find('\n', from) - from);
    const auto whole_lines = std::ranges::count(events.substr(0, from), '\n');
    const Trace trace = parse_trace(events, written.tensors());
    EXPECT_THAT(trace.damage.value_or(""),
                testing::StartsWith(fmt::format("line {}:", whole_lines + 1)));
    EXPECT_EQ(facts_of(trace), written.after_lines.at(whole_lines));
  });
}

TEST(AnyCollectives, LineUpUntilOneRankStraysAndThenTheOthersWaitForIt) {
  for_each_seed(5 * kSeeds, [](Dice& dice) {
    const int ranks = dice.between(2, 8);
    Trace alike;
    for (int count = dice.between(1, 10); count > 0; --count) {
      alike.collectives.push_back({.operation = dice.one_in(2) ? "all_reduce" : "broadcast",
                                   .group_size = ranks,
                                   .inputs = {{.dtype = "float32", .shape = {count}}}});
    }
    std::vector<Trace> traces(ranks, alike);
    const std::vector<RankEnd> ends(ranks);
    EXPECT_TRUE(snapshot_of(traces, ends).waits.empty());

    const int stray = dice.between(0, ranks - 1);
    std::vector<Collective>& its = traces[stray].collectives;
    const int index = dice.between(0, static_cast<int>(its.size()) - 1);
    const bool stops = dice.one_in(2);
    its[index].inputs[0].dtype = "int64";
    if (stops) its.resize(index);
    const std::vector<Wait> waits = snapshot_of(traces, ends).waits;
    ASSERT_EQ(waits.size(), 1);
    EXPECT_EQ(waits[0].index, index);
    EXPECT_EQ(waits[0].issued.size(), stops ? ranks - 1 : ranks);
    const int other = (stray + 1) % ranks;
    EXPECT_EQ(stops ? waits[0].absent : waits[0].differing_from(other), std::vector{stray});
  });
}

}  // namespace
}  // namespace rankcheck
