// The runs of one case of `compare`, each in a folder of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "harness/commands/compare/fork_servers.h"
#include "harness/commands/watch/launch.h"
#include "harness/trace/recording.h"

namespace rankcheck::compare {

/// A run that a relation needs has not come about. The message says why.
class NoVerdict : public HarnessError {
 public:
  using HarnessError::HarnessError;
};

/// As `Settings` in python/rankcheck/_probe/sketches/settings.py, which explains them.
struct SketchSettings {
  std::string recorder = "sketches";
  std::optional<std::string> reference = {};
  std::optional<std::string> plain = {};
  std::string inputs = "own";
  bool changes_layout = true;
  bool shares_coins = true;
  int seed = 0;
  int attempt = 0;
  double nudge = 0;
  std::vector<std::pair<std::string, int>> sharded = {};
};

RANKCHECK_JSON_FIELDS(SketchSettings, recorder, reference, plain, inputs, changes_layout,
                      shares_coins, seed, attempt, nudge, sharded)

/// What becomes of the changes that a run makes to the user's files.
enum class Files : std::uint8_t {
  restore,
  keep,  ///< For the next run to find. They are undone with that run's, or as the case ends.
};

class Runs {
 public:
  /// `folder` is the case's. `tick` is called a few times a second.
  Runs(fs::path folder, watch::Originals& originals, std::function<void()> tick)
      : folder_(std::move(folder)), originals_(originals), tick_(std::move(tick)) {}
  Runs(const Runs&) = delete;
  Runs& operator=(const Runs&) = delete;
  ~Runs();

  [[nodiscard]] fs::path folder_of(const std::string& name) const { return folder_ / name; }

  /// With no name, it runs in the case's own folder. If a file cannot be put back, the run is
  /// abandoned, since the next one would not start from the same files.
  watch::Watched watch(const std::string& name, const watch::ScriptSpec& spec,
                       Files files = Files::restore);

  /// Undoes what runs with `Files::keep` have left. Throws HarnessError if it cannot.
  void put_files_back();

  /// `what` is how a message names the run. Throws NoVerdict unless all its ranks end in order.
  Recordings record(const std::string& name, std::string_view what, watch::ScriptSpec spec,
                    const SketchSettings& settings);

  /// Removes the weights and the inputs, which are large, and are the user's own.
  void drop_tensors() const;

 private:
  fs::path folder_;
  watch::Originals& originals_;
  std::function<void()> tick_;
  ForkServers servers_;
};

}  // namespace rankcheck::compare
