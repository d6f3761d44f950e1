// Records what one rank does, from outside the trainer's logic.
#pragma once

#include <ATen/core/Tensor.h>
#include <rankcheck/workload.h>

#include <functional>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "harness/trace/case_folder.h"
#include "harness/trace/trace_writer.h"

namespace rankcheck {

/// A process has at most one, and never destroys it: collectives and file writes reach it through
/// global hooks, from any thread.
class Probe {
 public:
  /// Opens the rank's trace, and begins to watch collectives and the launch's checkpoint folder.
  static Probe& start(const fs::path& launch_folder, int rank,
                      const std::vector<at::Device>& devices);

  /// `event` is one of those in docs/files.md, and `fields` are its other keys.
  void record(std::string_view event, const Json& fields = Json::object());

  /// `listener` hears of each event just before it is written. Call this before any thread starts.
  void listen(std::function<void(std::string_view event, const Json& fields)> listener) {
    listener_ = std::move(listener);
  }

  /// Stores the tensor's values as they are now, and returns what an event says of it.
  Json capture(const at::Tensor& tensor);

  /// As `TraceWriter::store`.
  Json store(std::string_view bytes) { return writer_.store(bytes); }

  /// `weight` stands for all the weights that the call used.
  void record_forward(const Samples& batch, const at::Tensor& weight, const ModelOutput& output,
                      bool training, const Json& more_fields);
  void record_claim(std::string_view name, const at::Tensor& value);
  void record_checkpoint(const fs::path& path);

  /// Ignores files outside the checkpoint folder.
  void record_write(const fs::path& path);

 private:
  Probe(const fs::path& launch_folder, int rank);

  [[nodiscard]] fs::path within_checkpoints(const fs::path& path) const;
  void copy_reported_checkpoint();

  TraceWriter writer_;
  RankFiles files_;
  fs::path checkpoints_;
  std::mutex mutex_;  ///< For the next two, as a save in the background may report from its thread.
  int steps_done_ = 0;
  std::optional<fs::path>
      reported_;  ///< The first checkpoint that was reported since the last step.
  std::function<void(std::string_view, const Json&)> listener_;
};

/// An empty object, for what is recorded in every step. One that has to grow copies all it holds.
Json roomy_object();

/// A tensor's dtype, shape and device, without its values.
Json describe(const at::Tensor& tensor);

}  // namespace rankcheck
