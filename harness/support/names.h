// The names by which users, files and messages know the values of an enum.
#pragma once

#include <rankcheck/job.h>

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace rankcheck {

/// Specialise with a `names` array, in the order of the enum's values.
template <class Enum>
struct Names;

template <class Enum>
concept NamedEnum = requires { Names<Enum>::names; };

template <NamedEnum Enum>
constexpr std::string_view name_of(Enum value) {
  return Names<Enum>::names.at(static_cast<std::size_t>(value));
}

/// Lets fmt print the enum.
template <NamedEnum Enum>
constexpr std::string_view format_as(Enum value) {
  return name_of(value);
}

template <NamedEnum Enum>
std::vector<Enum> all_values() {
  std::vector<Enum> values(Names<Enum>::names.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

template <NamedEnum Enum>
std::optional<Enum> from_name(std::string_view name) {
  for (const Enum value : all_values<Enum>()) {
    if (name_of(value) == name) return value;
  }
  return std::nullopt;
}

template <class... Text>
constexpr auto name_list(Text... names) {
  return std::array{std::string_view(names)...};
}

template <>
struct Names<Backend> {
  static constexpr auto names = name_list("gloo", "virtual", "nccl", "gloo-cuda");
};
template <>
struct Names<Strategy> {
  static constexpr auto names = name_list("single", "dp", "ddp");
};
template <>
struct Names<Precision> {
  static constexpr auto names = name_list("fp32", "fp16", "bf16", "fp16-weights", "bf16-weights");
};
template <>
struct Names<Architecture> {
  static constexpr auto names = name_list("mlp", "language", "transformer");
};
template <>
struct Names<StepOutput> {
  static constexpr auto names = name_list("loss", "dictionary");
};
template <>
struct Names<Algorithm> {
  static constexpr auto names = name_list("sgd", "adamw");
};
template <>
struct Names<Decay> {
  static constexpr auto names = name_list("constant", "linear");
};
template <>
struct Names<ResumeRanks> {
  static constexpr auto names = name_list("same", "fewer", "more");
};
template <>
struct Names<Feature> {
  static constexpr auto names = name_list(
      "accumulation", "clipping", "schedule", "uneven-data", "validation", "auc", "checkpoints",
      "checkpoint-names", "resume", "custom-sampler", "drop-last", "unordered-keys", "sharding",
      "hybrid-sharding", "batch-norm", "freezing", "streamed-data", "augmentation",
      "skip-non-finite", "mid-step-validation", "interim-metrics", "background-checkpoints",
      "resized-resume", "dropout", "tensor-parallel", "sequence-parallel", "pipeline-parallel",
      "context-parallel", "expert-parallel", "recomputation", "resharding", "unused-parameters",
      "short-batches", "ordered-data", "mid-epoch-checkpoints", "completion-markers");
};

}  // namespace rankcheck
