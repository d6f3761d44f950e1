// Looks into a checkpoint without a loader. Formats differ between trainers, but all of them store
// a tensor's bytes as they are, so it is enough to look for those bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "harness/checks/reference/evidence.h"

namespace rankcheck {

/// Their bytes, by relative path. Both point into a launch.
using Files = std::map<std::string_view, std::string_view>;

bool is_under(std::string_view file, const std::string& path);

/// The file at `path`, or those in the folder there.
Files files_under(const Launch& launch, const std::string& path);

/// False for a format that does not show it.
bool is_cut_off(std::string_view bytes);

/// The first weight, buffer or optimizer state after `step` that the files hold neither whole,
/// nor in the ranks' own shards, nor in a block of rows for each rank of a group.
std::optional<std::string> first_absent_tensor(const Files& files, const Step& step, int processes);

}  // namespace rankcheck
