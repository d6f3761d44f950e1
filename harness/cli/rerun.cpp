#include "harness/cli/rerun.h"

#include <fmt/format.h>

#include "harness/cli/config.h"
#include "harness/results/text.h"

namespace rankcheck {
namespace {

std::vector<std::string> words_for(const char* command, const Case& one,
                                   const SharedOptions& options) {
  const Scenario& scenario = *one.scenario;
  std::vector<std::string> words = {"rankcheck", command,
                                    scenario.built_in ? scenario.name : scenario.file.string()};
  const auto add = [&](const char* option, const auto& value) {
    words.insert(words.end(), {option, fmt::to_string(value)});
  };
  if (!one.point.variant.empty()) add("--variant", one.point.variant);
  add("--strategy", name_of(one.point.strategy));
  add("--backend", name_of(one.point.backend));
  add("--ranks", one.point.ranks);
  add("--precision", name_of(one.point.precision));
  if (options.seed != 0) add("--seed", options.seed);
  if (options.share_gpus) words.emplace_back("--share-gpus");
  return words;
}

std::string finish(std::vector<std::string> words, const SharedOptions& options) {
  for (std::string& word : flow_options_again(options)) words.push_back(std::move(word));
  return shell_command(words);
}

}  // namespace

std::vector<std::string> flow_options_again(const SharedOptions& options) {
  std::vector<std::string> words;
  if (options.timeout != options.default_timeout) {
    words.insert(words.end(), {"--timeout", fmt::to_string(options.timeout.count())});
  }
  if (options.repeat > 1) words.insert(words.end(), {"--repeat", fmt::to_string(options.repeat)});
  words.insert(words.end(), options.known.options.begin(), options.known.options.end());
  static const bool has_config = find_config().has_value();
  if (has_config) words.emplace_back(kNoConfig);
  return words;
}

std::string run_alone(const Case& one, const SharedOptions& options) {
  std::vector<std::string> words = words_for("run", one, options);
  words.insert(words.end(), one.trainer.options.begin(), one.trainer.options.end());
  if (one.fault) words.insert(words.end(), {"--fault", *one.fault});
  return finish(std::move(words), options);
}

std::string reproduce_point(const Case& one, const SharedOptions& options) {
  return finish(words_for("reproduce", one, options), options);
}

}  // namespace rankcheck
