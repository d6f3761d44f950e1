// Runs one case of `watch`: starts the command, and follows its traces until there is a verdict.
#pragma once

#include <rankcheck/job.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/consistency/observation.h"
#include "harness/commands/watch/originals.h"
#include "harness/launch/channel.h"
#include "harness/launch/process.h"
#include "harness/trace/gpu_reports.h"

namespace rankcheck::watch {

struct ScriptSpec {
  std::vector<std::string> command;
  /// How many copies to start, as torchrun would. Unset, one starts with no launcher's variables.
  std::optional<int> ranks = {};
  std::optional<Backend> backend = {};  ///< Unset, the script has the machine as it is.
  std::optional<int> steps = {};
  std::optional<Seconds> timeout = {};  ///< Unset, only a long silence ends the case.
  /// The script is to stop if it comes to train in one process, although it has been given a
  /// launcher's variables or has looked for them.
  bool is_on_trial = false;
  Json compare = {};     ///< The settings of one of `compare`'s recorders, which then takes over.
  fs::path folder = {};  ///< Where the command runs, if not in the working folder.
  Variables variables = {};                    ///< These replace inherited ones.
  std::optional<std::string> forks = {};       ///< The folder of `compare`'s fork servers.
  std::optional<std::int64_t> gpu_bytes = {};  ///< Of each virtual GPU.
};

/// The whole environment of one copy. `port` is a free one, for the ranks' store.
Variables environment_for(const ScriptSpec& spec, int copy, int port, const fs::path& folder,
                          Variables inherited);

struct Watched {
  Observation observation;
  std::optional<std::string> timed_out = {};
  GpuReports gpus = {};
};

/// `folder` gets the logs and the traces. No process is left when this returns or throws.
Watched launch(const ScriptSpec& spec, const fs::path& folder, Originals& originals,
               const std::function<void()>& tick);

}  // namespace rankcheck::watch
