// The kinds of finding that `watch` adds.
#include "tests/core/checks/consistency/written.h"
#include "tests/core/findings/examples.h"

namespace rankcheck {
namespace {

using watch::Written;

/// `events` follow two sound steps.
Example of_script(void (*events)(Written&)) {
  return [=](bool is_changed) {
    Written run;
    run.steps(2);
    if (is_changed) events(run);
    return run.judge().findings;
  };
}

/// `fields` are those of every step.
Example of_steps(const std::string& fields) {
  return [=](bool is_changed) {
    return Written().steps(6, watch::always(is_changed ? fields : "{}")).finish().judge().findings;
  };
}

void receive_first(Written& run) {
  run.call(0, "recv", R"({"peer": 1})").call(1, "recv", R"({"peer": 0})");
  run.waits(0).waits(1);
}

void reduce_host_tensor(Written& run) {
  run.call(0, "all_reduce").event(0, "refused");
  run.fails(0, R"({"message": "No backend type associated with device type cpu",
                   "communicating": true})");
}

void cross_metrics(Written& run) {
  constexpr const char* kLoss = R"({"labels": {"key": 1}})";
  constexpr const char* kAccuracy = R"({"labels": {"key": 2}})";
  run.call(0, "all_reduce", kLoss).call(0, "all_reduce", kAccuracy);
  run.call(1, "all_reduce", kAccuracy).call(1, "all_reduce", kLoss);
}

void leave_parameter_out(Written& run) {
  run.event(0, "unserved", R"({"passes": 4, "parameters": [{"name": "w", "rounds": 4}]})").finish();
}

void load_while_saving(Written& run) {
  run.event(0, "file", R"({"path": "a", "time": 2, "access": "write"})");
  run.event(1, "file", R"({"path": "a", "time": 3, "access": "read"})");
}

std::vector<Finding> shards_that_start_equal(bool are_random) {
  Written run;
  for (const int rank : {0, 1}) {
    run.event(rank, "optimizer",
              fmt::format(R"({{"optimizer": "sgd", "parameters": [
                  {{"name": "w", "random": {}, "replicas": [{}], "partners": [0, 1]}}]}})",
                          are_random, rank));
  }
  return run.steps(2).finish().judge().findings;
}

}  // namespace

Examples watch_examples() {
  return {
      {"completion/hang", of_script(receive_first)},
      {"placement/collective-operand", of_script(reduce_host_tensor)},
      {"collectives/mismatch",
       of_script([](Written& run) { run.call(0, "broadcast").call(1, "barrier").finish(); })},
      {"collectives/missing", of_script([](Written& run) { run.call(0, "barrier").finish(); })},
      {"collectives/order", of_script(cross_metrics)},
      {"loss/eval-mode", of_steps(R"({"eval_mode": {"layer": "drop", "evaluated": true}})")},
      {"gradient/not-cleared", of_steps(R"({"stale": [1]})")},
      {"gradient/discarded", of_steps(R"({"discarded": true})")},
      {"gradient/clipped-while-scaled", of_steps(R"({"scaler_scale": 1024, "loss_scale": 1024,
          "unscaled": true, "clip": {"limit": 1, "norm": 900}})")},
      {"update/never-updated", of_script(leave_parameter_out)},
      {"update/nothing-learned", of_steps(R"({"before": [1, 2], "after": [1, 2]})")},
      {"update/non-finite", of_steps(R"({"bad_weights": [0]})")},
      {"replicas/copied-shards", shards_that_start_equal},
      {"checkpoint/read-too-early", of_script(load_while_saving)},
  };
}

}  // namespace rankcheck
