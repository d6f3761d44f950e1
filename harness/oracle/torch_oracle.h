// The oracle: one process on the CPU, with no trainer's code in it.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

#include "harness/checks/reference/oracle.h"
#include "harness/job/inputs.h"
#include "harness/oracle/thread_pool.h"

namespace rankcheck {

class TorchOracle final : public Oracle {
 public:
  TorchOracle(const Job& job, const Inputs& inputs, ThreadPool& pool);

  [[nodiscard]] Pass train(const NamedValues& weights, const std::vector<Share>& shares,
                           Arithmetic arithmetic) const override;
  [[nodiscard]] Pass evaluate(const NamedValues& weights, const Ids& ids,
                              Arithmetic arithmetic) const override;
  void for_each(int count, const std::function<void(int)>& task) const override;

 private:
  [[nodiscard]] NamedTensors load(const NamedValues& weights, Arithmetic arithmetic) const;

  /// Notes each sample's loss and score in `pass`, and returns the batch's mean loss. With
  /// gradients on, it is a training pass.
  at::Tensor forward(const NamedTensors& weights, const WeightedBatch& part, Arithmetic arithmetic,
                     Pass& pass) const;

  ModelSpec model_;
  Precision precision_;
  std::map<std::string, Shape> shapes_;
  Samples samples_;
  ThreadPool& pool_;
};

}  // namespace rankcheck
