#include "harness/job/inputs.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/support/json.h"

namespace rankcheck {
namespace {

// A safetensors file is the length of a JSON header, that header, and the tensors' bytes.
using HeaderLength = std::uint64_t;
constexpr std::string_view kWeightPrefix = "weights/";

}  // namespace

void write_inputs(const Inputs& inputs, const fs::path& file) {
  Json header;
  std::string body;
  const auto add = [&](const std::string& key, const TensorData& tensor) {
    header[key] = {{"dtype", tensor.dtype == "int64" ? "I64" : "F32"},
                   {"shape", tensor.shape},
                   {"data_offsets", {body.size(), body.size() + tensor.bytes().size()}}};
    body += tensor.bytes();
  };
  add("targets", inputs.targets);
  add("features", inputs.features);
  for (const auto& [name, weight] : inputs.weights) add(std::string(kWeightPrefix) + name, weight);

  std::string text = to_text(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Keeps the tensors aligned.
  const HeaderLength length = text.size();
  replace_file(file,
               std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + body);
}

Inputs read_inputs(const fs::path& file) {
  const std::string bytes = read_file(file);
  HeaderLength length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), sizeof length);
  const Json header = Json::parse(bytes.substr(sizeof length, length));

  Inputs inputs;
  for (const auto& [key, entry] : header.items()) {
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    TensorData tensor{.dtype = entry.at("dtype") == "I64" ? "int64" : "float32",
                      .shape = entry.at("shape").get<Shape>(),
                      .storage = std::make_shared<const std::string>(
                          bytes.substr(sizeof length + length + begin, end - begin))};
    if (key.starts_with(kWeightPrefix)) {
      inputs.weights.emplace_back(key.substr(kWeightPrefix.size()), std::move(tensor));
    } else {
      (key == "targets" ? inputs.targets : inputs.features) = std::move(tensor);
    }
  }
  return inputs;
}

Values target_counts(const Inputs& inputs) {
  const Values targets = inputs.targets.values();
  Values counts(inputs.targets.shape.at(0));
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] != kPaddingTarget) ++counts[i / (targets.size() / counts.size())];
  }
  return counts;
}

}  // namespace rankcheck
