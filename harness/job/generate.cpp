// Draws initial weights, and data with a rule in it for the models to learn.
#include <cmath>
#include <numeric>
#include <random>

#include "harness/job/inputs.h"

namespace rankcheck {
namespace {

using Generator = std::mt19937_64;

constexpr std::int64_t kFeatures = 8;
constexpr std::int64_t kHidden = 32;

constexpr std::int64_t kVocabulary = 32;
constexpr std::int64_t kFirstWord = kRareToken + 1;  // Token 0 pads.
constexpr std::int64_t kWidth = 16;
constexpr std::int64_t kMinLength = 2;
constexpr std::int64_t kMaxLength = 12;
// A prime, so that the rare samples fall on different ranks at every world size.
constexpr std::int64_t kRarePeriod = 29;

class WeightDrawer {
 public:
  WeightDrawer(Inputs& inputs, Generator& generator) : inputs_(inputs), generator_(generator) {}

  void normal(const std::string& name, const Shape& shape, double deviation, double mean = 0) {
    std::normal_distribution<double> draw(mean, deviation);
    std::vector<float> values(TensorData{.dtype = "float32", .shape = shape}.element_count());
    for (float& value : values) value = static_cast<float>(draw(generator_));
    inputs_.weights.emplace_back(name, TensorData::of(values, shape));
  }

  void matrix(const std::string& layer, std::int64_t rows, std::int64_t columns) {
    normal(layer + ".weight", {rows, columns}, 0.7 / std::sqrt(static_cast<double>(columns)));
  }

  void linear(const std::string& layer, std::int64_t outputs, std::int64_t inputs) {
    matrix(layer, outputs, inputs);
    normal(layer + ".bias", {outputs}, 0.05);
  }

 private:
  Inputs& inputs_;
  Generator& generator_;
};

/// The class is the sign of a noisy, slightly curved function of the features.
Inputs generate_mlp(std::int64_t samples, bool batch_norm, Generator& generator) {
  Inputs inputs;
  WeightDrawer weights(inputs, generator);
  weights.linear("input", kHidden, kFeatures);
  if (batch_norm) {
    weights.normal("batch_norm.weight", {kHidden}, 0.05, 1);
    weights.normal("batch_norm.bias", {kHidden}, 0.05);
    weights.normal("batch_norm.running_mean", {kHidden}, 0.05);
    weights.normal("batch_norm.running_var", {kHidden}, 0.05, 1);
  }
  weights.linear("hidden", kHidden, kHidden);
  weights.linear("output", 2, kHidden);

  std::normal_distribution<float> normal;
  std::vector<float> direction(kFeatures);
  for (float& component : direction) component = normal(generator);

  std::vector<float> features(samples * kFeatures);
  Ids classes(samples);
  for (std::int64_t id = 0; id < samples; ++id) {
    const std::span row(&features[id * kFeatures], kFeatures);
    for (float& feature : row) feature = normal(generator);
    const float margin = std::inner_product(row.begin(), row.end(), direction.begin(), 0.0F) +
                         (0.5F * row[0] * row[1]) + (0.3F * normal(generator));
    classes[id] = margin > 0 ? 1 : 0;
  }
  inputs.features = TensorData::of(features, {samples, kFeatures});
  inputs.targets = TensorData::of(classes, {samples});
  return inputs;
}

/// Words follow Zipf's law, and each has a favourite successor.
Inputs generate_language(std::int64_t samples, bool rare_branch, Generator& generator) {
  Inputs inputs;
  WeightDrawer weights(inputs, generator);
  weights.matrix("embedding", kVocabulary, kWidth);
  weights.matrix("position", kMaxLength, kWidth);
  weights.linear("attention", 3 * kWidth, kWidth);
  weights.matrix("unused", kWidth, kWidth);
  if (rare_branch) weights.matrix("rare", kWidth, kWidth);
  weights.linear("feed_forward", kWidth, kWidth);
  weights.normal("norm.weight", {kWidth}, 0.05, 1);
  weights.normal("norm.bias", {kWidth}, 0.05);
  weights.normal("decoder.bias", {kVocabulary}, 0.05);

  Values frequencies(kVocabulary);
  for (std::int64_t word = kFirstWord; word < kVocabulary; ++word) {
    frequencies[word] = 1.0 / static_cast<double>(word - kFirstWord + 1);
  }
  std::discrete_distribution<std::int64_t> any_word(frequencies.begin(), frequencies.end());
  std::uniform_int_distribution<std::int64_t> any_length(kMinLength, kMaxLength);
  std::bernoulli_distribution follows(0.6);
  Ids successor(kVocabulary);
  for (std::int64_t& word : successor) word = any_word(generator);

  Ids tokens(samples * kMaxLength, 0);
  Ids targets(samples * kMaxLength, kPaddingTarget);
  for (std::int64_t id = 0; id < samples; ++id) {
    std::int64_t token = id % kRarePeriod == 0 ? kRareToken : any_word(generator);
    const std::int64_t length = any_length(generator);
    for (std::int64_t at = id * kMaxLength; at < (id * kMaxLength) + length; ++at) {
      tokens[at] = token;
      token = follows(generator) ? successor[token] : any_word(generator);
      targets[at] = token;
    }
  }
  inputs.features = TensorData::of(tokens, {samples, kMaxLength});
  inputs.targets = TensorData::of(targets, {samples, kMaxLength});
  return inputs;
}

}  // namespace

Inputs generate_inputs(const Job& job) {
  Generator generator(job.seed);
  const std::int64_t samples = job.training_samples() + job.validation_samples();
  if (job.model.architecture == Architecture::language) {
    return generate_language(samples, job.model.rare_branch, generator);
  }
  return generate_mlp(samples, job.model.batch_norm, generator);
}

IdRange training_ids(const Job& job, int rank) {
  if (!job.data.streamed) return {0, job.training_samples()};
  const std::int64_t extra = job.data.extra_samples;
  const std::int64_t each = (job.training_samples() - extra) / job.processes();
  return rank == 0 ? IdRange{0, each + extra} : IdRange{extra + (rank * each), each};
}

}  // namespace rankcheck
