// When a snapshot is saved, under which name, and by whom.
#pragma once

#include <rankcheck/job.h>

#include <filesystem>
#include <functional>
#include <future>
#include <vector>

#include "reference_trainer/snapshot.h"
#include "reference_trainer/world.h"

namespace reference {

/// Returns once the bytes are on the disk, and not merely in a cache on their way there.
void write_durably(const std::filesystem::path& path, const std::vector<char>& bytes);

class Checkpointer {
 public:
  Checkpointer(rankcheck::Job job, World world);
  virtual ~Checkpointer() = default;

  [[nodiscard]] bool is_due(const Progress& progress) const;

  /// The job's template, filled in. Whatever goes into it must be the same on every rank.
  [[nodiscard]] std::filesystem::path file_name(const Progress& progress) const;

  /// Collective. All ranks hold the same state, so the main rank writes it for them, and none
  /// returns before the file is in place, unless the job saves in the background.
  virtual void save(const Snapshot& snapshot, const std::filesystem::path& path);

  /// Waits for a save in the background, and throws if it failed.
  void finish();

  /// Every rank reads the file for itself.
  [[nodiscard]] virtual Snapshot load(const std::filesystem::path& path) const;

 protected:
  /// A crash or a full disk at any moment leaves all of the file at `path`, or nothing.
  virtual void write(const std::filesystem::path& path, const std::vector<char>& bytes) const;

  /// One at a time, so that the checkpoints appear in order.
  void start_in_background(std::function<void()> work);

  [[nodiscard]] const World& world() const { return world_; }

 private:
  rankcheck::Job job_;
  World world_;
  std::future<void> running_;
};

}  // namespace reference
