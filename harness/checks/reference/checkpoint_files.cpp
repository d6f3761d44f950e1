#include "harness/checks/reference/checkpoint_files.h"

#include <algorithm>

#include "harness/support/errors.h"

namespace rankcheck {
namespace {

bool holds(const Files& files, std::string_view bytes) {
  return std::ranges::any_of(
      files, [&](const auto& file) { return file.second.find(bytes) != std::string_view::npos; });
}

/// Whether the files hold each of the blocks of rows that `torch.chunk` makes of `tensor`.
bool holds_shards(const Files& files, const TensorData& tensor, int shards) {
  const std::string_view bytes = tensor.bytes();
  if (bytes.empty()) return true;
  const std::int64_t rows = tensor.shape.empty() ? 1 : tensor.shape.front();
  const std::size_t shard_bytes = bytes.size() / rows * ((rows + shards - 1) / shards);
  for (std::size_t begin = 0; begin < bytes.size(); begin += shard_bytes) {
    if (!holds(files, bytes.substr(begin, shard_bytes))) return false;
  }
  return true;
}

}  // namespace

FolderContents read_folder(const fs::path& folder) {
  // Thousands of times what a checkpoint of these models takes.
  constexpr std::uintmax_t kMostBytes = std::uintmax_t{1} << 30;
  FolderContents files;
  if (!fs::exists(folder)) return files;
  std::uintmax_t total = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    total += entry.file_size();
    if (total > kMostBytes) throw HarnessError("the checkpoints take more than 1 GiB");
    files[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return files;
}

Files files_under(const FolderContents& contents, const std::string& path) {
  Files files;
  for (const auto& [name, bytes] : contents) {
    if (name == path || name.starts_with(path + "/")) files[name] = bytes;
  }
  return files;
}

bool is_superseded(std::span<const Trace> traces, const CheckpointClaim& claim, bool exists) {
  const auto replaces = [&](const CheckpointClaim& other) {
    return other.steps_done > claim.steps_done && (!exists || other.path == claim.path);
  };
  return std::ranges::any_of(
      traces, [&](const Trace& trace) { return std::ranges::any_of(trace.checkpoints, replaces); });
}

bool is_cut_off(std::string_view bytes) {
  // A zip archive, as torch.save writes, ends in a record of 22 bytes.
  constexpr std::size_t kEndRecordBytes = 22;
  if (!bytes.starts_with("PK\x03\x04")) return false;
  const std::size_t end = bytes.rfind("PK\x05\x06");
  return end == std::string_view::npos || bytes.size() - end < kEndRecordBytes;
}

std::optional<std::string> first_absent_tensor(const Files& files, const Step& step, int processes,
                                               bool with_optimizer_state) {
  const auto is_saved = [&](const TensorData& tensor) {
    for (int shards = 1; shards <= processes; ++shards) {
      if (processes % shards == 0 && holds_shards(files, tensor, shards)) return true;
    }
    return !tensor.pieces.empty() && std::ranges::all_of(tensor.pieces, [&](const auto& piece) {
      return holds(files, *piece);
    });
  };
  for (const ParameterStep* saved : step.parameters_and_buffers()) {
    const ParameterStep& parameter = *saved;
    if (!is_saved(parameter.after)) return parameter.name;
    if (!with_optimizer_state) continue;
    for (const auto& [key, tensor] : parameter.state_after) {
      // A step count may be saved as a plain number.
      if (!tensor.shape.empty() && !is_saved(tensor)) return parameter.name + "." + key;
    }
  }
  return std::nullopt;
}

}  // namespace rankcheck
