#include "harness/checks/consistency/traits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankcheck::watch {

void Traits::add(const Model& model) {
  declared_.insert(model.parallelism.begin(), model.parallelism.end());
  compute_dtypes_.insert(model.dtypes.begin(), model.dtypes.end());
}

void Traits::add(const Optimizer& optimizer) {
  if (optimizer.is_sharded) declared_.insert("zero");
  if (optimizer.parameters.empty()) return;
  weight_dtypes_.insert(optimizer.parameters.front().dtype);
  uses_gpus_ |= optimizer.parameters.front().device != "cpu";
}

std::string Traits::parallelism(const Dataflow& dataflow, bool has_shards) const {
  std::set<std::string> used = declared_;
  const bool averages = dataflow.has(Traffic::gradients) || used.contains("ddp");
  const bool combines = dataflow.has(Traffic::sums) || dataflow.has(Traffic::gathers);
  if (combines && (has_shards || !averages)) used.insert("tp");
  if (dataflow.has(Traffic::dispatch)) used.insert(has_shards ? "ep" : "cp");
  if (dataflow.has(Traffic::transfers)) used.insert(dataflow.is_pipelined() ? "pp" : "cp");
  if (dataflow.has(Traffic::weights) && has_shards && !dataflow.has_activations())
    used.insert("zero");
  if (dataflow.has_replicas_of_model()) used.insert("ddp");

  std::vector<std::string_view> names;
  for (const char* data_parallelism : {"fsdp", "zero", "ddp"}) {
    if (names.empty() && used.contains(data_parallelism)) names.emplace_back(data_parallelism);
  }
  for (const char* name : {"tp", "pp", "cp", "ep"}) {
    if (used.contains(name)) names.emplace_back(name);
  }
  return fmt::to_string(fmt::join(names, "+"));
}

Precision Traits::precision() const {
  if (weight_dtypes_.contains("float16")) return Precision::fp16_weights;
  if (weight_dtypes_.contains("bfloat16")) return Precision::bf16_weights;
  if (compute_dtypes_.contains("bfloat16")) return Precision::bf16;
  return compute_dtypes_.contains("float16") ? Precision::fp16 : Precision::fp32;
}

}  // namespace rankcheck::watch
