// What a report draws beside a case's findings. No verdict depends on any of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/support/json.h"

namespace rankcheck {

/// One step of the main launch. A figure that is unknown or not finite is absent.
struct StepFigures {
  int step = 0;
  bool skipped = false;
  std::optional<double> loss = {};  ///< As the trainer logged it or, if it logs none, the model's.
  std::optional<double> oracle_loss = {};
  /// Both relative, for the rank and tensor that come closest to the tolerance or most exceed it.
  std::optional<double> gradient_error = {};
  std::optional<double> gradient_tolerance = {};
};

/// The collectives of one group side by side, around the first that its ranks do not issue alike.
struct Lineup {
  int first = 0;           ///< The index of the first row among the group's collectives.
  int mismatch = 0;        ///< The index of that collective.
  std::vector<int> ranks;  ///< One for each column.
  /// By column, the signatures from `first` on. A column ends where its rank issued no more.
  std::vector<std::vector<std::string>> calls;
};

/// Under `compare`, the errors of the gradients that are furthest off.
struct ErrorMap {
  std::vector<std::string> tensors;
  /// By tensor and step, as a multiple of what rounding allows. Absent if it was not compared.
  std::vector<std::vector<std::optional<double>>> ratios;
};

struct Exhibits {
  std::vector<StepFigures> steps;
  std::optional<Lineup> collectives;
  std::optional<ErrorMap> errors = {};
};

RANKCHECK_JSON_FIELDS(StepFigures, step, skipped, loss, oracle_loss, gradient_error,
                      gradient_tolerance)
RANKCHECK_JSON_FIELDS(Lineup, first, mismatch, ranks, calls)
RANKCHECK_JSON_FIELDS(ErrorMap, tensors, ratios)
RANKCHECK_JSON_FIELDS(Exhibits, steps, collectives, errors)

}  // namespace rankcheck
