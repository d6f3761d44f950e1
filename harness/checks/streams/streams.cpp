#include "harness/checks/streams/streams.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "harness/checks/streams/calls.h"

namespace rankcheck {
namespace {

/// A race in a framework's own code, which its users cannot mend. It is known by a frame of
/// either call.
struct KnownRace {
  std::string_view package;  ///< A part of the file's path.
  std::string_view file;
  std::string_view function;
  std::string_view story;
};

constexpr std::string_view kLightningsRace =
    "Lightning builds DDP on a side stream, which neither waits for the others nor is waited for";

constexpr auto kKnownRaces = std::to_array<KnownRace>({
    {"lightning", "/strategies/ddp.py", "_setup_model", kLightningsRace},
    {"lightning", "/strategies/ddp.py", "setup_module", kLightningsRace},
    {"/torch/", "/powerSGD_hook.py", "decompress",
     "torch's PowerSGD hook frees its copy of a bucket while a callback's stream still reads it"},
    {"/torch/", "/zero_redundancy_optimizer.py", "_recursive_copy_to_device",
     "ZeroRedundancyOptimizer copies its state to the host, and does not wait for the copies"},
});

/// What avoids a library's need for a real GPU. The first column is a part of the refusal.
constexpr auto kSwitches = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"flash_attn",
     "use torch's scaled_dot_product_attention, as attn_implementation=\"sdpa\" does"},
    {"fused_adam", "for DeepSpeed, set \"torch_adam\": true in the optimizer's params"},
    {"amp_C", "use torch's own optimizer in place of Apex's"},
    {"transformer_engine", "for Megatron, pass --transformer-impl local"},
    {"bitsandbytes", "load the model without quantization, and use one of torch's optimizers"},
    {"liger", "set use_liger_kernel=False"},
    {"cudaIpc", "send CPU tensors between processes"},
    {"cudaMallocAsync", "take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF"},
});

const KnownRace* find_known(const GpuRace& race) {
  const auto known = std::ranges::find_if(kKnownRaces, [&](const KnownRace& each) {
    const auto is_its = [&](const PythonFrame& frame) {
      return frame.file.ends_with(each.file) && frame.function == each.function &&
             frame.file.find(each.package) != std::string::npos;
    };
    return std::ranges::any_of(race.earlier.frames, is_its) ||
           std::ranges::any_of(race.later.frames, is_its);
  });
  return known == kKnownRaces.end() ? nullptr : &*known;
}

std::pair<const char*, const char*> kind_and_remedy(const GpuRace& race) {
  if (race.later.is_on_host) {
    return {"pinned-too-early",
            "the host must wait for a copy with non_blocking=True: call synchronize() on its "
            "stream, or on an event that is recorded after it"};
  }
  if (race.earlier.is_freed) {
    return {"reused-too-early",
            "the allocator reuses a freed tensor at once on the stream that made it: call "
            "record_stream() with the other stream, or wait for that stream before the free"};
  }
  if (race.earlier.is_nccl) {
    return {"not-awaited",
            "call wait() on the collective's work, under the stream that uses the tensor next. "
            "If it ran without async_op on another stream, wait_stream() for that one"};
  }
  return {"missing-wait",
          "the later call's stream must first call wait_stream() on the earlier call's, or wait "
          "for an event that is recorded there after it"};
}

Finding describe_race(const GpuRace& race) {
  const auto& [earlier, later] = race;
  const auto [kind, remedy] = kind_and_remedy(race);
  const auto line = [](const char* label, const GpuCall& call) {
    return fmt::format("{} {} {} {}{}", label, call.name, call.writes ? "writes" : "reads",
                       tensor_of(call), where_called(call.frames));
  };
  const GpuCall& named = later.is_nccl ? earlier : later;  // NCCL knows no shapes.
  return {.check = Check::streams,
          .kind = kind,
          .tensor = tensor_of(named),
          .message = fmt::format(
              "{} {} {} that {} may still be {}{}", later.is_on_host ? "the host" : later.name,
              later.writes ? "writes" : "reads",
              earlier.is_freed && !later.is_on_host ? "the memory of a freed tensor"
                                                    : "a " + tensor_of(named) + " tensor",
              earlier.name, earlier.writes ? "writing" : "reading",
              later.is_on_host ? "" : " on another stream"),
          .detail = line("earlier:", earlier) + "\n" + line("later:  ", later),
          .likely = remedy,
          .source = users_line(later.frames)};
}

std::string describe_peaks(const GpuReports& reports) {
  std::vector<std::string> peaks;
  for (const auto& [device, by_process] : reports.peak_bytes) {
    std::int64_t most = 0;
    for (const auto& [pid, bytes] : by_process) most = std::max(most, bytes);
    peaks.push_back(fmt::format("{} MiB on GPU {}", most >> 20, device));
  }
  return fmt::format("at its peak, a process had reserved {}", fmt::join(peaks, ", "));
}

}  // namespace

std::vector<std::string> judge_streams(const GpuReports& reports, const Ignored& ignored,
                                       Judgement& judgement) {
  if (reports.peak_bytes.empty()) return {};  // The stand-ins have had no tensor.
  std::set<std::string> notes;
  std::set<std::set<std::string>> pairs;
  for (const GpuRace& race : reports.races) {
    if (const KnownRace* known = find_known(race)) {
      notes.insert(fmt::format("a known race is left out: {}", known->story));
      continue;
    }
    Finding finding = describe_race(race);
    const std::set lines = {users_line(race.earlier.frames).value_or(race.earlier.name),
                            finding.source.value_or(race.later.name)};
    if (!is_ignored(finding, ignored) && pairs.insert(lines).second) {
      judgement.findings.push_back(std::move(finding));
    }
  }
  const bool counts = !judgement.judged.empty() && !ignored.contains("streams");
  if (counts) judgement.judged.push_back(Check::streams);
  notes.insert(describe_peaks(reports));
  return {notes.begin(), notes.end()};
}

std::optional<std::string> find_unsupported(const GpuReports& reports) {
  if (reports.failure || reports.refusals.empty()) return reports.failure;
  const GpuRefusal& first = reports.refusals.front();
  std::string reason = fmt::format("the virtual GPUs do not support {}{}", first.what,
                                   where_called(first.call.frames));
  for (const auto& [word, remedy] : kSwitches) {
    if (reason.find(word) != std::string::npos) return fmt::format("{}: {}", reason, remedy);
  }
  return reason;
}

}  // namespace rankcheck
