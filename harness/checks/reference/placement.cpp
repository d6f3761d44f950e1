// Tensors are on the device that was asked for, in the job's precision, and no device is idle.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/checks/reference/checks.h"

namespace rankcheck {
namespace {

std::string_view compute_dtype(Precision precision) {
  if (precision == Precision::fp32) return "float32";
  return precision == Precision::fp16 || precision == Precision::fp16_weights ? "float16"
                                                                              : "bfloat16";
}

class RankPlacement {
 public:
  RankPlacement(const Launch& launch, int rank, CheckResult& result)
      : launch_(launch), trace_(launch.traces[rank]), rank_(rank), result_(result) {}

  void judge() {
    for (const Forward& call : trace_.evaluations) judge_devices(call);
    for (int step = 0; step < std::ssize(trace_.steps); ++step) {
      for (const Forward& call : trace_.steps[step].micro_batches) judge_training(call);
      for (const ParameterStep& parameter : trace_.steps[step].parameters) {
        judge_parameter(step, parameter);
      }
      if (!launch_.is_short_step(step)) judge_shares(step);
    }
    for (const Forward& call : trace_.unfinished_step) judge_training(call);
    for (const Collective& collective : trace_.collectives) judge_operands(collective);
  }

 private:
  void note(const char* kind, int step, std::string message, std::string likely = {},
            std::optional<std::string> tensor = {}) {
    result_.note(Finding{.kind = kind,
                         .rank = rank_,
                         .step = step,
                         .tensor = std::move(tensor),
                         .message = std::move(message),
                         .likely = std::move(likely)});
  }

  static std::string fallback_hint(const std::string& device) {
    return device == "cpu" ? "the trainer fell back to the CPU, or never moved to its device" : "";
  }

  void judge_devices(const Forward& call) {
    for (const auto& [what, device] :
         {std::pair("the model", call.weight_device), std::pair("the batch", call.batch_device)}) {
      if (std::ranges::count(trace_.devices, device) > 0) continue;
      note("wrong-device", call.steps_done,
           fmt::format("{} is on {}, not on {}", what, device, fmt::join(trace_.devices, " or ")),
           fallback_hint(device));
    }
  }

  void judge_training(const Forward& call) {
    judge_devices(call);
    const Precision precision = launch_.job.precision;
    const std::string_view compute = compute_dtype(precision);
    const std::string_view stored = launch_.job.has_master_weights() ? compute : "float32";
    if (call.weight_dtype == stored && call.logits_dtype == compute) return;
    note("wrong-dtype", call.steps_done,
         fmt::format("the model has {} weights and computes in {}, but {} means {} and {}",
                     call.weight_dtype, call.logits_dtype, precision, stored, compute));
  }

  void judge_parameter(int step, const ParameterStep& parameter) {
    const auto judge_tensor = [&](const std::string& name, const TensorData& tensor) {
      const std::string& home = trace_.devices.front();
      if (tensor.device != home) {
        note("wrong-device", step, fmt::format("{} is on {}, not on {}", name, tensor.device, home),
             fallback_hint(tensor.device), name);
      }
      if (tensor.dtype != "float32") {
        note("wrong-dtype", step,
             fmt::format("the optimizer has {} in {}, not in float32", name, tensor.dtype), "",
             name);
      }
    };
    judge_tensor(parameter.name, parameter.before);
    if (parameter.gradient) judge_tensor(parameter.name + ".grad", *parameter.gradient);
    for (const auto& [key, tensor] : parameter.state_after) {
      // PyTorch keeps the step count on the host.
      if (!tensor.shape.empty()) judge_tensor(parameter.name + "." + key, tensor);
    }
  }

  void judge_shares(int step) {
    if (trace_.devices.size() == 1) return;
    const std::vector<Forward>& calls = trace_.steps[step].micro_batches;
    const auto did_work = [&](const std::string& device) {
      return std::ranges::count(calls, device, &Forward::batch_device) > 0;
    };
    const auto idle = std::ranges::find_if_not(trace_.devices, did_work);
    // If none of them worked, the work was on a wrong device, which is reported as such.
    if (idle == trace_.devices.end() || std::ranges::none_of(trace_.devices, did_work)) return;
    note("idle-device", step, *idle + " got no part of the batch",
         "the batch is not scattered over the devices");
  }

  void judge_operands(const Collective& collective) {
    // NCCL refuses host tensors, so a group that took one is Gloo's, as a trainer may have beside
    // it.
    const bool takes_host_tensors = !collective.refused;
    for (const auto* operands : {&collective.inputs, &collective.outputs}) {
      for (const TensorData& operand : *operands) {
        const bool on_host = operand.device == "cpu";
        if (operand.device == trace_.devices.front() || (on_host && takes_host_tensors)) continue;
        note("collective-operand", collective.steps_done,
             fmt::format("{} got {} on {}, not on {}", collective.operation, operand.description(),
                         operand.device, trace_.devices.front()),
             on_host ? "a host tensor, which Gloo takes and NCCL refuses: move it to the device"
                     : "");
      }
    }
  }

  const Launch& launch_;
  const Trace& trace_;
  int rank_;
  CheckResult& result_;
};

}  // namespace

CheckResult check_placement(const Subject& subject) {
  CheckResult result;
  result.note(subject.launch.shard_defect);
  bool saw_tensors = false;
  for (int rank = 0; rank < subject.launch.processes(); ++rank) {
    const Trace& trace = subject.launch.traces[rank];
    if (trace.devices.empty()) continue;
    saw_tensors = saw_tensors || !trace.steps.empty() || !trace.unfinished_step.empty() ||
                  !trace.evaluations.empty() || !trace.collectives.empty();
    RankPlacement(subject.launch, rank, result).judge();
  }
  return saw_tensors ? result : CheckResult::no_evidence("no tensor was seen");
}

}  // namespace rankcheck
