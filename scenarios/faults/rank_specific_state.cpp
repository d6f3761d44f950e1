// The faults of rank-specific-state.
#include <ATen/core/ivalue.h>

#include <string>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Only rank 0 opens an experiment with the tracking service, and the name is the experiment's.
class NamedOnRankZero : public Logger {
 public:
  NamedOnRankZero(rankcheck::Session& session, const World& world) : Logger(session, world) {
    if (world.is_main()) experiment_name_ = Logger::run_name();
  }

  [[nodiscard]] std::string run_name() const override { return experiment_name_.toStringRef(); }

 private:
  c10::IValue experiment_name_;
};

/// Assigns the data sets in the hook that is meant for downloading them, and so runs on one rank.
Datasets prepare_data(rankcheck::Session& session, const World& world) {
  Datasets data;
  if (world.is_main()) data = Parts().data(session, world);
  world.barrier();
  return data;
}

/// Each rank keeps the metrics of its own shard, and those reach the checkpoint's name.
class KeepsLocalMetrics : public Evaluator {
 public:
  using Evaluator::Evaluator;

 protected:
  [[nodiscard]] at::Tensor reduce(Metric& metric) const override { return metric.value(); }
};

}  // namespace

Faults rank_specific_state_faults() {
  return {
      {"rank0-logger-name", replacing(&Parts::logger, make<NamedOnRankZero>)},
      {"rank0-data", replacing(&Parts::data, prepare_data)},
      {"unreduced-checkpoint-name", replacing(&Parts::evaluator, make<KeepsLocalMetrics>)},
  };
}

}  // namespace reference::faults
