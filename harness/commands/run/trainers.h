// What `--trainer` may name, and how each kind of trainer is started.
#pragma once

#include <string>
#include <vector>

#include "harness/launch/rank_server.h"

namespace rankcheck {

inline constexpr const char* kReferenceTrainer = "reference";

struct TrainerChoice {
  TrainerCommand command;
  /// The options that choose it again, from any folder.
  std::vector<std::string> options;
  bool is_users = false;  ///< It is not built in.
};

/// `with_faults` picks the build of the reference trainer that faults can be put into, and
/// `python` the interpreter whose torch to use. Throws UsageError if `name` is no built-in
/// trainer, Python file or executable.
TrainerChoice choose_trainer(const std::string& name, bool with_faults,
                             const NamedPython& python = std::nullopt);

/// The value of --python, as it works from any folder. A name without a slash is left for PATH.
std::string usable_python(const std::string& python);

/// Throws the UsageError for --fault with a trainer that has none.
[[noreturn]] void refuse_fault_in(const std::string& trainer);

bool is_built_in_trainer(const std::string& name);

std::string trainer_help();

}  // namespace rankcheck
