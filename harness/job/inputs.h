// A case's initial weights and data. They reach trainers and the oracle as one safetensors file.
#pragma once

#include <rankcheck/job.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/support/files.h"
#include "harness/support/tensor_data.h"

namespace rankcheck {

inline constexpr std::int64_t kPaddingTarget = -100;
/// A sample that starts with this token takes the language model's rare branch.
inline constexpr std::int64_t kRareToken = 1;

/// The Transformer's sizes, which a parallel layout has to divide.
inline constexpr int kTransformerHeads = 4;
inline constexpr int kTransformerLength = 16;

/// BatchNorm's running statistics come with the weights, as in a state dictionary.
inline bool is_buffer(std::string_view name) {
  return name.find(".running_") != std::string_view::npos;
}

/// The layer that `ModelSpec::freeze_step` freezes.
inline bool is_freezable(std::string_view name) { return name.starts_with("input."); }

inline bool is_embedding(std::string_view name) {
  return name == "embedding.weight" || name == "position.weight";
}

struct Inputs {
  std::vector<std::pair<std::string, TensorData>> weights;  ///< In the model's order.
  /// A sample's id is its row: the training set comes first, the validation set after it.
  TensorData features;
  TensorData targets;
};

/// Depends on the job's model, its numbers of samples and its seed, and on nothing else.
Inputs generate_inputs(const Job& job);

/// The ids of the training samples that a rank is handed.
struct IdRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};
IdRange training_ids(const Job& job, int rank);

void write_inputs(const Inputs& inputs, const fs::path& file);
Inputs read_inputs(const fs::path& file);

/// For each sample, the number of its targets that are not padding.
Values target_counts(const Inputs& inputs);

}  // namespace rankcheck
