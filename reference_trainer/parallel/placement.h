// Where each parameter of the Transformer lives in the mesh.
#pragma once

#include <rankcheck/job.h>

#include <optional>
#include <string_view>
#include <vector>

namespace reference {

struct Placement {
  /// The pipeline stages that hold it. The embedding is on the first and on the last.
  std::vector<int> stages;
  /// The dimension that the tensor axis splits: the outputs of a column-parallel layer, and the
  /// inputs of a row-parallel one. Nothing if each of those ranks has all of it.
  std::optional<std::int64_t> tensor_dim;
  /// The expert axis splits dimension 0.
  bool is_expert = false;
  /// It is used between `enter` and `leave` (tensor.h).
  bool is_in_split_region = false;
};

Placement placement_of(std::string_view parameter, const rankcheck::Job& job);

}  // namespace reference
