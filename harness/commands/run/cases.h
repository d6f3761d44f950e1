// The cases that a command asks for, before anything is known of the machine or the trainer.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/commands/options.h"
#include "harness/commands/run/trainers.h"

namespace rankcheck {

struct Case {
  const Scenario* scenario = nullptr;
  Point point;
  TrainerChoice trainer = {};
  std::optional<std::string> fault = {};
  /// Set for a fault under `reproduce`: the findings that are due, none where it must hide.
  std::optional<std::vector<Expectation>> expected = {};

  /// The same in every run, whatever the trainer and the seed, and fit to name a folder.
  [[nodiscard]] std::string id() const;
};

/// A case of the sound trainer at each point of each scenario's matrix, as `axes` override it.
/// Throws UsageError if there is none, or if no scenario has a variant that `axes` names.
std::vector<Case> cross(const std::vector<Scenario>& scenarios, const Matrix& axes,
                        const TrainerChoice& trainer);

/// Throws UsageError if `cases` has reached the limit.
void add_case(std::vector<Case>& cases, Case added);

/// Throws UsageError if that many repeats of each case are beyond the limit.
void check_repeats(const std::vector<Case>& cases, int repeat);

/// The ids of the cases that --shard leaves to others. They depend on the set of cases alone: not
/// on its order, the trainer or the machine. Throws UsageError if this shard would be empty.
std::set<std::string> other_shards(const std::vector<Case>& cases, Shard shard);

/// `rankcheck run` of this case and no other.
std::string run_alone(const Case& one, const SharedOptions& options);

/// `rankcheck reproduce` at the case's point, which holds each fault there against its scenario.
std::string reproduce_point(const Case& one, const SharedOptions& options);

}  // namespace rankcheck
