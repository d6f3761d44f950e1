// Looks into a checkpoint without a loader. Formats differ between trainers, but all of them store
// a tensor's bytes as they are, so it is enough to look for those bytes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "harness/trace/trace.h"

namespace rankcheck {

/// The bytes of each file in a folder, at any depth, by relative path.
using FolderContents = std::map<std::string, std::string>;

/// A selection of those files. Its names and bytes point into the `FolderContents`.
using Files = std::map<std::string_view, std::string_view>;

/// Empty if there is no such folder.
FolderContents read_folder(const fs::path& folder);

/// The file at `path`, or those in the folder there.
Files files_under(const FolderContents& contents, const std::string& path);

/// Whether a later checkpoint has taken this one's name or, if it no longer `exists`, its place.
/// A trainer may keep only its latest checkpoints.
bool is_superseded(std::span<const Trace> traces, const CheckpointClaim& claim, bool exists);

/// False for a format that does not show it.
bool is_cut_off(std::string_view bytes);

/// The first weight, buffer or optimizer state after `step` that the files hold neither whole,
/// nor in the ranks' own shards, nor in a block of rows for each rank of a group.
std::optional<std::string> first_absent_tensor(const Files& files, const Step& step, int processes,
                                               bool with_optimizer_state = true);

}  // namespace rankcheck
