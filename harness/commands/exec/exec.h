// `rankcheck exec`: runs any command on virtual GPUs, and passes on its output and its status.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/findings/findings.h"

namespace rankcheck::exec {

struct ExecOptions {
  std::vector<std::string> command;
  int gpus = 2;
  std::optional<std::int64_t> gpu_bytes;
  Ignored ignored;
};

/// Returns the exit status.
int run_on_virtual_gpus(const ExecOptions& options);

}  // namespace rankcheck::exec
