// How a script turns out to train, for the label of its case. No verdict depends on it.
#pragma once

#include <rankcheck/job.h>

#include <set>
#include <string>

#include "harness/checks/consistency/dataflow.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class Traits {
 public:
  void add(const Model& model);
  void add(const Optimizer& optimizer);

  /// Such as "ddp", "fsdp+tp" or "pp". `has_shards`: some two ranks hold different parts of a
  /// tensor.
  [[nodiscard]] std::string parallelism(const Dataflow& dataflow, bool has_shards) const;
  [[nodiscard]] Precision precision() const;
  [[nodiscard]] bool uses_gpus() const { return uses_gpus_; }

 private:
  std::set<std::string> declared_;
  std::set<std::string> weight_dtypes_;  ///< Of what the optimizers hold.
  std::set<std::string> compute_dtypes_;
  bool uses_gpus_ = false;
};

}  // namespace rankcheck::watch
