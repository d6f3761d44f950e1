// NCCL and torch's NCCL process groups take their settings from environment variables.
#pragma once

#include <map>
#include <string>

#include "harness/backends/backend.h"

namespace rankcheck {

/// What a rank sets before its first use of NCCL, on a machine that has `gpus` GPUs. They hold for
/// the groups that a trainer makes, too.
std::map<std::string, std::string> nccl_variables(const Seat& seat, int gpus);

}  // namespace rankcheck
