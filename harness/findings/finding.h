// What a check reports, and the closed list of checks and kinds that files may name.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/findings/exhibits.h"
#include "harness/support/json.h"

namespace rankcheck {

enum class Check : std::uint8_t {
  completion,
  loss,
  gradient,
  update,
  replicas,
  placement,
  collectives,
  metrics,
  data,
  checkpoint,
  resume,
  hardware,  ///< Only `validate` has it.
  streams,   ///< Only the virtual GPUs of a CUDA build of torch have it.
};

template <>
struct Names<Check> {
  static constexpr auto names =
      name_list("completion", "loss", "gradient", "update", "replicas", "placement", "collectives",
                "metrics", "data", "checkpoint", "resume", "hardware", "streams");
};

/// One way in which a check can fail. Users store these names, so they never change.
struct Kind {
  Check check;
  std::string_view name;
  std::string_view meaning;
};

/// Every kind that `run` reports, grouped by check.
std::span<const Kind> all_kinds();

/// The names of one check's kinds, with those that only `watch`, `compare` or `validate` reports.
std::vector<std::string_view> kinds_of(Check check);

struct Finding {
  Check check = Check::completion;
  std::string kind = {};
  std::optional<int> rank = {};
  std::optional<int> step = {};
  std::optional<std::string> tensor = {};
  /// One line that stands alone after "step S, rank R, ": it repeats neither.
  std::string message = {};
  std::string detail = {};  ///< Further lines: the figures, or who waits for whom.
  std::string likely = {};  ///< The usual cause, if the evidence points to one.
  std::optional<double> expected = {};
  std::optional<double> observed = {};
  std::optional<double> tolerance = {};
  std::optional<std::string> source = {};  ///< Under `watch`, the user's "file:line".
  /// The largest of all the findings of its kind that this one stands for. If a check leaves it
  /// out, it follows from `expected` and `observed`.
  std::optional<double> relative_error = {};
};

RANKCHECK_JSON_FIELDS(Finding, check, kind, rank, step, tensor, message, detail, likely, expected,
                      observed, tolerance, source, relative_error)

/// `distance` over the smaller of two sizes, so that half of the right value is as far off as twice
/// that value. It is always finite.
double relative_error(double distance, double size, double other_size);

/// "gradient/scaled"
std::string check_and_kind(Check check, std::string_view kind);

/// What the checks made of one case.
struct Judgement {
  std::vector<Finding> findings;
  std::vector<Check> judged;  ///< The checks that applied and had evidence.
  /// Why a check that applied could not judge. With any of these, a case cannot pass.
  std::vector<std::string> gaps;
  Exhibits exhibits = {};
  /// Findings that one of `findings` may have caused. They count once all of those are accepted.
  std::vector<Finding> consequences = {};
  bool took_step = false;  ///< Some rank came to an optimizer step, if only to skip it.
  /// Features that the job needs and the trainer is seen to lack. See job/fallbacks.h.
  std::vector<Feature> lacks = {};
};

RANKCHECK_JSON_FIELDS(Judgement, findings, judged, gaps, exhibits, consequences, took_step, lacks)

}  // namespace rankcheck
