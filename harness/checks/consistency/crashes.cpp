#include "harness/checks/consistency/crashes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

/// torch's words for an error, and what usually mends it. A crash is a failure whatever it says:
/// these only choose the kind and the advice.
struct KnownError {
  std::string_view words;
  bool is_placement;
  std::string_view likely;
};

constexpr std::string_view kMoveIt = "make the tensor on this rank's device, or move it there";
constexpr std::string_view kSetDevice =
    "call torch.cuda.set_device(local_rank) before making or moving any tensor";
constexpr std::string_view kOwnDeviceId =
    "give init_process_group the device_id of the GPU that holds this rank's tensors";
constexpr auto kKnownErrors = std::to_array<KnownError>({
    {"Expected all tensors to be on the same device", true, kMoveIt},
    {"indices should be either on cpu or on the same device", true, kMoveIt},
    {"tensors are not at the same device", true, kMoveIt},
    {"device type tensor to numpy", true, "call .cpu() before .numpy()"},
    {"Duplicate GPU detected", true, kSetDevice},
    {"Multiple Ranks are using the same GPU", true, kSetDevice},  // NCCL 2.30 and later.
    {"but backend constrained to", true, kOwnDeviceId},
    {"ProcessGroupNCCL is bound to device", true, kOwnDeviceId},
    {"Cannot re-initialize CUDA in forked subprocess", false,
     "keep a loader's workers on the host, or give it multiprocessing_context=\"spawn\""},
    {"only for scalar outputs", false,
     "the loss is a vector, as when DataParallel gathers one from each device: take its .mean()"},
    {"Expected to have finished reduction", false,
     "a parameter got no gradient: use or freeze it, or pass find_unused_parameters=True"},
    {"has no attribute 'backward'", false,
     "what reaches backward() is not the loss: enter a scaling context, or unpack the result"},
    {"Attempting to unscale FP16 gradients", false,
     "keep the weights in fp32, and let autocast do the arithmetic in fp16"},
});

bool was_refused_host_tensor(const RankState& state) {
  if (!state.last_call || !state.last_call->refused) return false;
  const std::string& message = state.failure->message;
  const auto has_one = [](const std::vector<TensorData>& operands) {
    return std::ranges::count(operands, "cpu", &TensorData::device) > 0;
  };
  return (has_one(state.last_call->inputs) || has_one(state.last_call->outputs)) &&
         (message.find("device type cpu") != std::string::npos ||
          message.find("must be CUDA") != std::string::npos);
}

std::string_view type_of(const Location& failure) {
  return std::string_view(failure.message).substr(0, failure.message.find(':'));
}

}  // namespace

Finding describe_crash(std::span<const RankState> ranks, int rank) {
  std::vector<int> alike;
  std::vector<int> spared;
  const Location& first = *ranks[rank].failure;
  for (int each = 0; each < std::ssize(ranks); ++each) {
    const std::optional<Location>& other = ranks[each].failure;
    const bool is_alike =
        other && other->source == first.source && other->communicating == first.communicating &&
        (first.communicating || !first.source ? other->message == first.message
                                              : type_of(*other) == type_of(first));
    (is_alike ? alike : spared).push_back(each);
  }
  const RankState& state = ranks[alike.front()];
  const Location& failure = *state.failure;
  const std::size_t line_end = failure.message.find('\n');
  Finding finding{.check = Check::completion,
                  .kind = "crash",
                  .rank = alike.front(),
                  .step = state.step,
                  .message = failure.message.substr(0, line_end),
                  .source = failure.source ? failure.source : state.last_source};

  std::vector<std::string> lines;
  if (line_end != std::string::npos) lines.push_back(failure.message.substr(line_end + 1));
  if (was_refused_host_tensor(state)) {
    lines.push_back(finding.message);
    finding.check = Check::placement;
    finding.kind = "collective-operand";
    finding.message =
        state.last_call->signature() + " got a tensor on the host, which NCCL refuses";
    finding.likely = "move the tensor to this rank's GPU first, or reduce it in a Gloo group";
  }
  for (const KnownError& known : kKnownErrors) {
    if (failure.message.find(known.words) == std::string::npos) continue;
    finding.likely = known.likely;
    if (!known.is_placement) continue;
    finding.check = Check::placement;
    finding.kind = "wrong-device";
  }
  lines.insert(lines.end(), failure.stack.begin(), failure.stack.end());
  if (alike.size() > 1) lines.push_back(name_ranks(alike) + " fail alike");
  if (finding.likely.empty() && spared == std::vector{0} && failure.source) {
    finding.likely = "rank 0 alone gets past this line: look for state or a file that only it has";
  }
  finding.detail = fmt::to_string(fmt::join(lines, "\n"));
  return finding;
}

}  // namespace rankcheck::watch
