// Takes the hardware through the stages that have ranks of their own: all but training.
#pragma once

#include <memory>

#include "harness/commands/validate/like.h"
#include "harness/commands/validate/records.h"

namespace rankcheck::validate {

/// The rank server whose ranks run a stage: libexec/rankcheck-validator.
TrainerCommand stage_server();

struct Settings {
  Level level = Level::quick;
  Backend backend = Backend::gloo;
  int ranks = 1;
  double seconds = 0;  ///< For the whole validation, from `start`.
  Clock::time_point start = Clock::now();
  Seconds timeout{};
  bool share_gpus = false;
  std::optional<int> expected_gpus = {};
  std::optional<Accepted> like = {};
  std::string rankcheck = {};  ///< Its version.
};

class Stages {
 public:
  Stages(Machines& machines, Settings settings, std::function<void()> tick);

  [[nodiscard]] const Hardware& hardware() const { return hardware_; }

  /// Why what has been found so far keeps this stage from running, if it does.
  [[nodiscard]] std::optional<std::string> obstacle(Stage stage) const;

  /// The inventory comes first. The ranks' logs and traces go to `folder`. After an interruption,
  /// it judges what they had recorded.
  Judgement run(Stage stage, const fs::path& folder);

 private:
  Records launch(const StageSpec& spec, const fs::path& folder, const char* name);
  void measure(Stage stage, const fs::path& folder, Assessment& assessment);
  void retime_slow_links(const StageSpec& spec, const fs::path& folder, Assessment& assessment);

  Machines& machines_;
  Settings settings_;
  std::function<void()> tick_;
  Hardware hardware_;
  std::map<Stage, Assessment> assessments_;
  bool has_all_devices_ = false;
};

}  // namespace rankcheck::validate
