#include "reference_trainer/parallel/placement.h"

#include <algorithm>
#include <string>

namespace reference {
namespace {

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

std::vector<int> stages_of(std::string_view layer, const rankcheck::Job& job) {
  constexpr std::string_view kBlocks = "blocks.";
  const int stages = job.parallel->pipeline;
  if (layer.starts_with(kBlocks)) {
    return {std::stoi(std::string(layer.substr(kBlocks.size()))) * stages / job.model.blocks};
  }
  if (layer == "embedding") return {0, stages - 1};
  return {layer == "position" ? 0 : stages - 1};
}

}  // namespace

Placement placement_of(std::string_view parameter, const rankcheck::Job& job) {
  const std::string_view layer = parameter.substr(0, parameter.rfind('.'));
  const bool is_expert = ends_with_any(layer, {"experts.up", "experts.down"});
  const std::int64_t outputs = is_expert ? 1 : 0;  // A weight is [outputs, inputs].

  std::optional<std::int64_t> tensor_dim;
  if (ends_with_any(layer, {"embedding", "decoder", "query", "key", "value", "up"})) {
    tensor_dim = outputs;
  } else if (ends_with_any(parameter, {"projection.weight", "down.weight"})) {
    tensor_dim = outputs + 1;
  }
  return {.stages = stages_of(layer, job),
          .tensor_dim = tensor_dim,
          .is_expert = is_expert,
          .is_in_split_region = tensor_dim || is_expert || layer.ends_with("head_norm")};
}

}  // namespace reference
