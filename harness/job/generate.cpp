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
constexpr std::int64_t kLanguageLength = 12;
// A prime, so that the rare samples fall on different ranks at every world size.
constexpr std::int64_t kRarePeriod = 29;

class WeightDrawer {
 public:
  WeightDrawer(Inputs& inputs, Generator& generator) : inputs_(inputs), generator_(generator) {}

  void normal(const std::string& name, const Shape& shape, double deviation, double mean = 0,
              bool alternates = false) {
    std::normal_distribution<double> draw(mean, deviation);
    std::vector<float> values(TensorData{.dtype = "float32", .shape = shape}.element_count());
    for (float& value : values) value = static_cast<float>(draw(generator_));
    for (std::size_t i = 1; alternates && i < values.size(); i += 2) values[i] = -values[i];
    inputs_.weights.emplace_back(name, TensorData::of(values, shape));
  }

  void matrix(const std::string& layer, std::int64_t rows, std::int64_t columns) {
    normal(layer + ".weight", {rows, columns}, deviation_for(columns));
  }

  void linear(const std::string& layer, std::int64_t outputs, std::int64_t inputs) {
    matrix(layer, outputs, inputs);
    normal(layer + ".bias", {outputs}, 0.05);
  }

  /// So many linear layers of one size, stacked.
  void experts(const std::string& layer, std::int64_t count, std::int64_t outputs,
               std::int64_t inputs) {
    normal(layer + ".weight", {count, outputs, inputs}, deviation_for(inputs));
    normal(layer + ".bias", {count, outputs}, 0.5);
  }

  void norm(const std::string& layer, std::int64_t width) {
    normal(layer + ".weight", {width}, 0.05, 1);
    normal(layer + ".bias", {width}, 0.05);
  }

 private:
  static double deviation_for(std::int64_t inputs) {
    return 0.7 / std::sqrt(static_cast<double>(inputs));
  }

  Inputs& inputs_;
  Generator& generator_;
};

/// The class is the sign of a noisy, slightly curved function of the features.
Inputs generate_mlp(std::int64_t samples, bool batch_norm, Generator& generator) {
  Inputs inputs;
  WeightDrawer weights(inputs, generator);
  weights.linear("input", kHidden, kFeatures);
  if (batch_norm) {
    weights.norm("batch_norm", kHidden);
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
void draw_text(Inputs& inputs, std::int64_t samples, std::int64_t max_length,
               Generator& generator) {
  Values frequencies(kVocabulary);
  for (std::int64_t word = kFirstWord; word < kVocabulary; ++word) {
    frequencies[word] = 1.0 / static_cast<double>(word - kFirstWord + 1);
  }
  std::discrete_distribution<std::int64_t> any_word(frequencies.begin(), frequencies.end());
  std::uniform_int_distribution<std::int64_t> any_length(kMinLength, max_length);
  std::bernoulli_distribution follows(0.6);
  Ids successor(kVocabulary);
  for (std::int64_t& word : successor) word = any_word(generator);

  Ids tokens(samples * max_length, 0);
  Ids targets(samples * max_length, kPaddingTarget);
  for (std::int64_t id = 0; id < samples; ++id) {
    std::int64_t token = id % kRarePeriod == 0 ? kRareToken : any_word(generator);
    const std::int64_t length = any_length(generator);
    for (std::int64_t at = id * max_length; at < (id * max_length) + length; ++at) {
      tokens[at] = token;
      token = follows(generator) ? successor[token] : any_word(generator);
      targets[at] = token;
    }
  }
  inputs.features = TensorData::of(tokens, {samples, max_length});
  inputs.targets = TensorData::of(targets, {samples, max_length});
}

Inputs generate_language(std::int64_t samples, const ModelSpec& model, Generator& generator) {
  Inputs inputs;
  WeightDrawer weights(inputs, generator);
  weights.matrix("embedding", kVocabulary, kWidth);
  weights.matrix("position", kLanguageLength, kWidth);
  weights.linear("attention", 3 * kWidth, kWidth);
  // It is drawn either way, so that the other weights and the data do not depend on it.
  weights.matrix("unused", kWidth, kWidth);
  if (!model.unused_parameter) inputs.weights.pop_back();
  if (model.rare_branch) weights.matrix("rare", kWidth, kWidth);
  weights.linear("feed_forward", kWidth, kWidth);
  weights.norm("norm", kWidth);
  weights.normal("decoder.bias", {kVocabulary}, 0.05);
  draw_text(inputs, samples, kLanguageLength, generator);
  return inputs;
}

/// No bias is zero, since a zero may be added any number of times and nothing shows.
Inputs generate_transformer(std::int64_t samples, const ModelSpec& model, Generator& generator) {
  Inputs inputs;
  WeightDrawer weights(inputs, generator);
  weights.matrix("embedding", kVocabulary, kWidth);
  weights.matrix("position", kTransformerLength, kWidth);
  for (int index = 0; index < model.blocks; ++index) {
    const std::string block = "blocks." + std::to_string(index) + ".";
    weights.norm(block + "attention_norm", kWidth);
    for (const char* layer : {"query", "key"}) weights.linear(block + layer, kWidth, kWidth);
    // A head has few features. If they came out nearly equal, its norm would magnify their
    // rounding.
    weights.matrix(block + "value", kWidth, kWidth);
    weights.normal(block + "value.bias", {kWidth}, 0.2, 1, /*alternates=*/true);
    weights.norm(block + "head_norm", kWidth / kTransformerHeads);
    weights.linear(block + "projection", kWidth, kWidth);
    weights.norm(block + "feed_forward_norm", kWidth);
    if (model.experts > 0) {
      weights.matrix(block + "router", model.experts, kWidth);
      weights.experts(block + "experts.up", model.experts, kHidden, kWidth);
      weights.experts(block + "experts.down", model.experts, kWidth, kHidden);
    } else {
      weights.linear(block + "up", kHidden, kWidth);
      weights.linear(block + "down", kWidth, kHidden);
    }
  }
  weights.norm("norm", kWidth);
  weights.normal("decoder.bias", {kVocabulary}, 0.05);
  draw_text(inputs, samples, kTransformerLength, generator);
  return inputs;
}

}  // namespace

Inputs generate_inputs(const Job& job) {
  Generator generator(job.seed);
  const std::int64_t samples = job.training_samples() + job.validation_samples();
  if (job.model.architecture == Architecture::language) {
    return generate_language(samples, job.model, generator);
  }
  if (job.model.architecture == Architecture::transformer) {
    return generate_transformer(samples, job.model, generator);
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
