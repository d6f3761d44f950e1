#include "harness/trace/trace.h"

#include <gmock/gmock.h>

#include <cmath>

#include "harness/job/inputs.h"
#include "harness/trace/trace_writer.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kOneAndTwo("\x00\x00\x80\x3f\x00\x00\x00\x40", 8);

std::string written_out_trace() {
  const std::string one = R"({"dtype":"float32","shape":[],"device":"cuda:1","bytes":[0,4]})";
  const std::string two = R"({"dtype":"float32","shape":[],"device":"cuda:1","bytes":[4,8]})";
  const auto forward = [&](const std::string& training) {
    return R"({"event":"forward","training":)" + training + R"(,"ids":[3,5],"loss":)" + two +
           R"(,"batch_device":"cuda:1","weight_device":"cuda:1","weight_dtype":"float32",)"
           R"("logits_dtype":"float16"})"
           "\n";
  };
  return R"({"event":"start","format":1,"devices":["cuda:1"],"watches_files":true})"
         "\n" +
         forward("false") + forward("true") + R"({"event":"claim","name":"loss","value":)" + two +
         "}\n" +
         R"({"event":"step","skipped":false,"learning_rate":0.5,"loss_scale":8,"parameters":[)" +
         R"({"name":"w","before":)" + two + R"(,"gradient":null,"after":)" + one +
         R"(,"state_before":{},"state_after":{"step":)" + one + "}}]}\n" +
         R"({"event":"collective","operation":"barrier","group":"0","group_size":2,"inputs":[],)"
         R"("outputs":[],"options":""})"
         "\n"
         R"({"event":"error","message":"no"})"
         "\n";
}

TEST(Trace, FoldsEventsIntoSteps) {
  const Trace trace = parse_trace(written_out_trace(), kOneAndTwo);
  ASSERT_EQ(trace.damage, std::nullopt);
  ASSERT_EQ(trace.steps.size(), 1);
  EXPECT_THAT(trace.steps[0].ids(), ElementsAre(3, 5));
  EXPECT_EQ(trace.steps[0].micro_batches[0].loss, 2);
  EXPECT_EQ(trace.steps[0].loss_scale, 8);
  EXPECT_THAT(trace.steps[0].find("w")->after.values(), ElementsAre(1));
  EXPECT_EQ(trace.evaluations.size(), 1);
  EXPECT_TRUE(trace.claims.at(0).mid_step);
  EXPECT_EQ(trace.collectives.at(0).steps_done, 1);
  EXPECT_TRUE(trace.ends_in_collective);
  EXPECT_EQ(trace.error, "no");
  EXPECT_FALSE(trace.finished);
}

TEST(Trace, CutAtAnyByteIsShorterButNotDamaged) {
  const std::string whole = written_out_trace();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    const Trace trace = parse_trace(std::string_view(whole).substr(0, size), kOneAndTwo);
    ASSERT_FALSE(trace.damage || trace.error) << size;
  }
}

TEST(Trace, SaysWhereItIsDamaged) {
  const auto damage = [](const std::string& events, std::string_view tensors = kOneAndTwo) {
    return parse_trace(events, tensors).damage.value_or("none");
  };
  EXPECT_THAT(damage(written_out_trace(), kOneAndTwo.substr(0, 7)), HasSubstr("line 2"));
  EXPECT_THAT(damage(written_out_trace() + "garbage\n"), HasSubstr("line 8"));
  EXPECT_THAT(damage("{\"event\":\"start\",\"format\":2}\n"), HasSubstr("format is 2"));
  EXPECT_THAT(damage("{\"event\":\"finish\"}\n"), HasSubstr("no start"));
  for (const std::string shape : {"[-1,-1]", "[4294967296,4294967296]"}) {
    const std::string value = R"({"dtype":"float32","device":"cpu","shape":)" + shape + "}";
    EXPECT_THAT(damage(R"({"event":"claim","name":"loss","value":)" + value + "}\n"),
                HasSubstr("shape is impossible"));
  }
}

TEST(TraceWriter, StoresEqualBytesOnceAndSurvivesBytesThatAreNotText) {
  const TemporaryFolder folder;
  const RankFiles files(folder.path(), 3);
  TraceWriter writer(files);
  EXPECT_EQ(writer.store("abcd"), Json({0, 4}));
  EXPECT_EQ(writer.store("dcba"), Json({4, 8}));
  EXPECT_EQ(writer.store("abcd"), Json({0, 4}));
  writer.write("error", {{"message", "bad \xff\nbyte"}});
  EXPECT_EQ(read_file(files.tensors), "abcddcba");
  EXPECT_EQ(read_trace(folder.path(), 3).error, "bad \uFFFD\nbyte");
}

TEST(TensorData, DecodesHalves) {
  const auto decode = [](const char* dtype, std::uint16_t bits) {
    const std::string bytes = {static_cast<char>(bits), static_cast<char>(bits >> 8)};
    return TensorData{dtype, {}, "cpu", std::make_shared<const std::string>(bytes)}.values()[0];
  };
  EXPECT_EQ(decode("float16", 0x7bff), 65504);
  EXPECT_EQ(decode("float16", 0x8001), -0x1p-24);
  EXPECT_EQ(decode("float16", 0x7c00), HUGE_VAL);
  EXPECT_TRUE(std::isnan(decode("float16", 0x7e00)));
  EXPECT_EQ(decode("bfloat16", 0xc049), -3.140625);
}

TEST(Inputs, ReadBackAsWrittenAndFollowTheSeed) {
  Job job;
  job.model.architecture = Architecture::language;
  const Inputs inputs = generate_inputs(job);
  const TemporaryFolder folder;
  write_inputs(inputs, folder.path() / "inputs");
  const Inputs read = read_inputs(folder.path() / "inputs");
  ASSERT_EQ(read.weights.size(), inputs.weights.size());
  for (std::size_t i = 0; i < read.weights.size(); ++i) {
    EXPECT_EQ(read.weights[i].first, inputs.weights[i].first);
    EXPECT_TRUE(same_bits(read.weights[i].second, inputs.weights[i].second));
  }
  EXPECT_TRUE(same_bits(read.targets, generate_inputs(job).targets));
  const Values counts = target_counts(read);
  EXPECT_LT(*std::ranges::min_element(counts), *std::ranges::max_element(counts));
  ++job.seed;
  EXPECT_FALSE(same_bits(read.features, generate_inputs(job).features));
}

}  // namespace
}  // namespace rankcheck
