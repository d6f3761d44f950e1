// Holds the cases that were asked for against what the machine and the trainers can do.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/commands/options.h"
#include "harness/commands/run/cases.h"
#include "harness/launch/rank_server.h"
#include "harness/results/results.h"
#include "harness/results/untested.h"

namespace rankcheck {

/// Cases that one Runner takes, with those of one server side by side.
struct Batch {
  int jobs = 1;
  std::vector<std::size_t> cases;  ///< Indices into the plan's vectors.
};

struct Plan {
  std::map<std::string, BackendFacts> backends;
  /// In the order of the matrix, without those of an absent backend that nobody asked for.
  std::vector<const Case*> cases;
  /// One for each case. That of a skipped case is final; the others await their verdict.
  std::vector<CaseResult> results;
  /// All that are neither skipped nor deselected: those on the host, then those on real GPUs, which
  /// may allow fewer jobs. None is empty.
  std::vector<Batch> batches;
  std::optional<Declaration> declaration;  ///< Of the trainer, if it is the user's own.
};

using Greet = std::function<Greeting(const TrainerCommand&, Backend)>;

/// Greets each trainer once for each backend. Throws UsageError if one lacks a case's fault.
Plan make_plan(const std::vector<Case>& cases, const SharedOptions& options, int cores,
               const Greet& greet);

}  // namespace rankcheck
