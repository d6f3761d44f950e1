#include "harness/commands/run/plan.h"

#include <gmock/gmock.h>

#include "harness/commands/exit_status.h"
#include "harness/commands/machine.h"
#include "harness/commands/shortfalls.h"
#include "tests/core/catalog/scenario_text.h"

namespace rankcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// A machine of 16 cores, on which gloo-cuda is absent and nccl has `gpus`.
class Planning : public testing::Test {
 protected:
  Plan plan(const std::string& body) {
    scenarios = {scenario_from(body)};
    cases = cross(scenarios, options.axes, choose_trainer(kReferenceTrainer, false));
    return replan();
  }

  Plan replan() {
    greetings = 0;
    return make_plan(cases, options, 16, [&](const TrainerCommand&, Backend backend) {
      ++greetings;
      Greeting greeting;
      greeting.strategies = {Strategy::ddp};
      greeting.precisions = {Precision::fp32};
      greeting.faults = {"sum"};
      greeting.facts["device_kind"] = backend == Backend::nccl ? "cuda" : "cpu";
      if (backend == Backend::nccl) greeting.gpus = gpus;
      if (backend == Backend::nccl && is_exclusive)
        greeting.facts[kComputeMode] = kExclusiveProcess;
      if (backend == Backend::gloo_cuda) greeting.absent = "not built";
      return greeting;
    });
  }

  /// As if each case that is not skipped had passed.
  Results finish(const Plan& planned) {
    Results results;
    results.complete = true;
    results.cases = planned.results;
    for (CaseResult& result : results.cases) {
      if (result.verdict != Verdict::skip) result.verdict = Verdict::pass;
    }
    results.shortfalls = find_shortfalls(results.cases, options);
    return results;
  }

  SharedOptions options;
  int gpus = 2;
  bool is_exclusive = false;
  int greetings = 0;
  std::vector<Scenario> scenarios;
  std::vector<Case> cases;
};

TEST_F(Planning, LeavesOutAnAbsentBackendAndRecordsIt) {
  const Plan planned = plan("matrix.ranks = [1, 2]");
  EXPECT_EQ(greetings, 4);
  EXPECT_EQ(planned.results.size(), 6);
  EXPECT_EQ(planned.backends.at("gloo-cuda").absent, "not built");
  EXPECT_EQ(conclude(finish(planned)), Conclusion::passed);
}

TEST_F(Planning, AnAbsentBackendThatWasAskedForLeavesNoFullVerdict) {
  options.axes.backends = {Backend::gloo, Backend::gloo_cuda};
  const Results results = finish(plan("matrix.ranks = [1]"));
  EXPECT_EQ(results.cases.at(1).verdict, Verdict::skip);
  EXPECT_THAT(results.shortfalls, ElementsAre("no case ran on gloo-cuda: not built"));
  EXPECT_EQ(conclude(results), Conclusion::no_verdict);
}

TEST_F(Planning, SkipsWhatTheGpusCannotHold) {
  const std::string body = "matrix = { backend = ['nccl'], ranks = [2, 3] }";
  const Plan planned = plan(body);
  EXPECT_EQ(planned.results.at(0).device_kind, "cuda");
  EXPECT_THAT(planned.results.at(1).reason.value(), HasSubstr("needs 3 GPUs, and can have 2"));
  EXPECT_EQ(conclude(finish(planned)), Conclusion::passed);

  options.axes.ranks = {2, 3};
  EXPECT_THAT(finish(plan(body)).shortfalls, ElementsAre(HasSubstr("no case ran at 3 ranks")));
}

TEST_F(Planning, MarksOnlyTheCasesThatReallyShareGpus) {
  options.share_gpus = true;
  std::vector<bool> shared;
  for (const auto& result :
       plan("matrix = { backend = ['gloo', 'nccl'], ranks = [2, 3] }").results) {
    shared.push_back(result.shared_gpus);
  }
  EXPECT_THAT(shared, ElementsAre(false, false, false, true));
}

TEST_F(Planning, SkipsAFaultThatSharingWouldHide) {
  options.share_gpus = true;
  plan("matrix = { backend = ['nccl'], ranks = [2, 3] }");
  for (Case& each : cases) each.expected = {Expectation{.needs_distinct_devices = true}};
  const Plan planned = replan();
  EXPECT_FALSE(planned.results.at(0).reason);
  EXPECT_THAT(planned.results.at(1).reason.value(), HasSubstr("a GPU of its own"));
}

TEST_F(Planning, SkipsWhatTheTrainerLacks) {
  const Plan planned =
      plan("job.clip_norm = 1\nmatrix = { strategy = ['dp'], precision = ['bf16'] }");
  EXPECT_EQ(planned.results.at(0).reason, "the trainer does not support dp, bf16, clipping");
  EXPECT_THAT(planned.batches, IsEmpty());
  EXPECT_THAT(finish(planned).shortfalls, ElementsAre(HasSubstr("no case ran: the trainer")));
}

TEST_F(Planning, PutsTheCasesOfOneServerSideBySide) {
  const Plan planned = plan("variants = { a = {}, b = {} }\nmatrix.ranks = [1]");
  ASSERT_EQ(planned.batches.size(), 2);
  EXPECT_THAT(planned.batches[0].cases, ElementsAre(0, 3, 1, 4));
  EXPECT_THAT(planned.batches[1].cases, ElementsAre(2, 5));
}

TEST_F(Planning, RunsFewerJobsOnRealGpusUnlessToldOtherwise) {
  options.share_gpus = true;
  const Plan planned = plan("matrix.ranks = [1, 8]");
  EXPECT_EQ(planned.batches.at(0).jobs, 16);
  EXPECT_EQ(planned.batches.at(1).jobs, 2);
  options.jobs = 5;
  EXPECT_EQ(replan().batches.at(1).jobs, 5);
}

TEST_F(Planning, GivesAGpuInExclusiveModeOneProcessAtATime) {
  is_exclusive = options.share_gpus = true;
  options.jobs = 5;
  const Plan planned = plan("matrix = { backend = ['gloo', 'nccl'], ranks = [2, 3] }");
  EXPECT_EQ(planned.batches.at(0).jobs, 5);
  EXPECT_EQ(planned.batches.at(1).jobs, 1);
  EXPECT_THAT(planned.batches.at(1).cases, ElementsAre(2));
  EXPECT_THAT(planned.results.at(3).reason.value(), HasSubstr("exclusive-process mode"));
}

TEST(Machine, AsksNvidiaSmiForTheComputeMode) {
  const TemporaryFolder folder;
  const fs::path program = folder.path() / "nvidia-smi";
  const std::string path = current_environment()["PATH"];
  ::setenv("PATH", folder.path().c_str(), 1);
  EXPECT_FALSE(finds_exclusive_gpu());
  for (const std::string mode : {"Default", "Exclusive_Process"}) {
    replace_file(program,
                 "#!/bin/sh\n[ $1 = --query-gpu=compute_mode ] && echo Default && echo " + mode);
    fs::permissions(program, fs::perms::owner_all);
    EXPECT_EQ(finds_exclusive_gpu(), mode != "Default");
  }
  ::setenv("PATH", path.c_str(), 1);
}

TEST_F(Planning, AStrategyPrecisionOrVariantThatWasAskedForMustRun) {
  options.axes.strategies = {Strategy::ddp, Strategy::dp};
  options.axes.precisions = {Precision::fp32, Precision::bf16};
  options.axes.variants = {"plain", "clipped"};
  EXPECT_THAT(
      finish(plan("variants = { plain = {}, clipped.clip_norm = 1 }")).shortfalls,
      ElementsAre(HasSubstr("no case ran of the variant clipped: the trainer does not support"),
                  "no case ran under dp: the trainer does not support dp",
                  HasSubstr("no case ran in bf16: the trainer does not support")));
}

TEST_F(Planning, AStrategyThatTheRanksRuleOutHasNotRun) {
  options.axes.strategies = {Strategy::single, Strategy::ddp};
  EXPECT_THAT(finish(plan("matrix.ranks = [2]")).shortfalls,
              ElementsAre("no case ran under single: the other options leave it no case"));
}

TEST_F(Planning, RefusesAFaultThatTheTrainerLacks) {
  plan("");
  cases.front().fault = "mean";
  EXPECT_THAT(usage_error_of([&] { replan(); }), HasSubstr("fault 'mean'; the choices are sum"));
}

TEST_F(Planning, TheRerunCommandPinsEverything) {
  options.seed = 7;
  options.timeout = std::chrono::duration<double>(1.5);
  options.share_gpus = true;
  plan("[variants.a]");
  cases.front().fault = "sum";
  cases.front().trainer.options = {"--trainer", "/my trainer"};
  const CaseResult result = replan().results.front();
  EXPECT_EQ(result.id, "sample.a.ddp.gloo.1.fp32.sum");
  EXPECT_THAT(result.rerun,
              testing::EndsWith(" --variant a --strategy ddp --backend gloo --ranks 1 --precision "
                                "fp32 --seed 7 "
                                "--share-gpus --trainer '/my trainer' --fault sum --timeout 1.5"));
}

Conclusion conclusion_of(const std::vector<Verdict>& verdicts, bool complete = true) {
  Results results;
  results.complete = complete;
  for (const Verdict verdict : verdicts) results.cases.emplace_back().verdict = verdict;
  return conclude(results);
}

TEST(Conclusion, PassesOnlyIfSomethingWasJudgedAndNothingWentWrong) {
  using enum Verdict;
  EXPECT_EQ(conclusion_of({pass, skip}), Conclusion::passed);
  EXPECT_EQ(conclusion_of({known}), Conclusion::passed);
  EXPECT_EQ(conclusion_of({pass, error, fail}), Conclusion::failed);
  EXPECT_EQ(conclusion_of({fail}, false), Conclusion::failed);
  EXPECT_EQ(conclusion_of({pass, error}), Conclusion::no_verdict);
  EXPECT_EQ(conclusion_of({skip}), Conclusion::no_verdict);
  EXPECT_EQ(conclusion_of({}), Conclusion::no_verdict);
  EXPECT_EQ(conclusion_of({pass}, false), Conclusion::no_verdict);
}

}  // namespace
}  // namespace rankcheck
