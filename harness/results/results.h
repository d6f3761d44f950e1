// What a run found, as results.json holds it. docs/files.md describes each key.
#pragma once

#include <rankcheck/job.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/findings/finding.h"
#include "harness/support/json.h"

namespace rankcheck {

enum class Verdict : std::uint8_t { pass, fail, known, skip, error };

template <>
struct Names<Verdict> {
  static constexpr auto names = name_list("pass", "fail", "known", "skip", "error");
};

/// What a scenario says of a fault at one point of the matrix.
enum class FaultMust : std::uint8_t { show, hide };

template <>
struct Names<FaultMust> {
  static constexpr auto names = name_list("show", "hide");
};

/// The scenario of every case under `watch`, whose trainer is the script's name.
inline constexpr const char* kWatchScenario = "watch";
/// The same under `compare`, where the variant names the relation.
inline constexpr const char* kCompareScenario = "compare";

/// Of a scenario or a command.
inline bool runs_script(std::string_view name) {
  return name == kWatchScenario || name == kCompareScenario;
}

/// The trainer of a stage of `validate`, which has no strategy and no precision.
inline constexpr const char* kHardwareTrainer = "hardware";

/// How a case's runs went under --repeat. The others passed.
struct Repeats {
  int runs = 0;
  int failed = 0;
  int known = 0;
  int errors = 0;
};

struct CaseResult {
  std::string id;
  std::string scenario;
  std::optional<std::string> variant;
  std::string trainer;
  Strategy strategy = Strategy::ddp;
  /// Under `watch`, what a script with one process per device turned out to use, such as
  /// "fsdp+tp". It is shown and stored in the place of "ddp".
  std::string parallelism;
  Backend backend = Backend::gloo;
  int ranks = 1;
  Precision precision = Precision::fp32;
  std::optional<std::string> fault;
  std::optional<FaultMust> fault_must;  ///< Under `reproduce`.
  std::uint64_t seed = 0;
  std::optional<std::string> device_kind;
  bool shared_gpus = false;

  Verdict verdict = Verdict::error;
  /// Why the verdict is what it is, where the findings do not say. One line for each cause.
  std::optional<std::string> reason;
  /// The strategy, precision and features that the case needs and the trainer does not declare. It
  /// was skipped for those, or ran without them.
  std::vector<std::string> untested;
  std::vector<std::string> caught_by;  ///< "check/kind" of each finding that was due, and came.
  double seconds = 0;
  std::string rerun;
  std::optional<std::string> logs;  ///< A folder beside results.json.
  /// Under `watch`, the copies of the files that the script overwrote or removed, from there too.
  std::vector<std::string> originals;
  std::vector<Finding> findings;
  std::vector<Finding> consequences;         ///< As a `Judgement`'s.
  std::map<std::string, std::string> known;  ///< By "check/kind", why findings are accepted.
  std::vector<Check> judged;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;  ///< Under `compare`, how the runs were compared, and how far.
  std::optional<Repeats> repeats;
  std::optional<Exhibits> exhibits;    ///< Unless it passed with no findings.
  std::vector<std::string> log_tails;  ///< By rank, if it went wrong.
  bool took_step = false;

  [[nodiscard]] std::string strategy_name() const {
    return parallelism.empty() ? std::string(name_of(strategy)) : parallelism;
  }

  /// With the consequences.
  [[nodiscard]] std::vector<Finding> all_findings() const;

  /// Those that are not known.
  [[nodiscard]] std::vector<Finding> new_findings() const;

  [[nodiscard]] bool is_hardware_stage() const {
    return trainer == kHardwareTrainer && id.starts_with(scenario + ".hardware.");
  }

  /// Whether somebody has to look at it.
  [[nodiscard]] bool went_wrong() const {
    return verdict == Verdict::fail || verdict == Verdict::error;
  }
};

struct BackendFacts {
  std::optional<std::string> absent;  ///< Why it cannot run here.
  std::optional<int> gpus;
  std::map<std::string, std::string> facts;
};

struct Environment {
  std::string rankcheck;  ///< Its version.
  std::string host;
  std::string system;
  int cores = 0;
  std::map<std::string, BackendFacts> backends;  ///< By name; each that a case would have used.
};

/// A known deviation that the run did not meet where it might have.
struct UnmatchedEntry {
  std::string place;  ///< "file:line"
  std::string scenario;
  Check check = Check::completion;
  std::string kind;
};

/// All the findings of one kind in one case.
struct CaseKind {
  std::string id;
  Check check = Check::completion;
  std::string kind;

  bool operator==(const CaseKind&) const = default;
};

/// A case that one run judged and a later one did not, wholly or in part.
struct LostCase {
  std::string id;
  std::string reason;
};

/// What has changed between two runs. comparison.h has the rules.
struct Comparison {
  std::vector<CaseKind> added;  ///< "new" in results.json.
  std::vector<CaseKind> fixed;
  std::vector<CaseKind> still_failing;
  std::vector<LostCase> no_longer_run;
};

struct BaselineOutcome {
  std::vector<std::string> files;
  Comparison changes;
};

/// Part `index` of `count`, from 1.
struct Shard {
  int index = 1;
  int count = 1;
};

struct Results {
  std::string command;
  bool complete = false;  ///< Every case has its verdict.
  double seconds = 0;
  Environment environment;
  std::vector<CaseResult> cases;  ///< The finished ones, in the order of the matrix.
  /// Why the cases are not the whole verdict, if they are not: what was asked for and never ran.
  std::vector<std::string> shortfalls;
  std::vector<UnmatchedEntry> unmatched_known;
  std::optional<Shard> shard;
  int repeat = 1;
  std::optional<BaselineOutcome> baseline;
  Json hardware;  ///< Under `validate`, as harness/trace/hardware.h has it.

  [[nodiscard]] std::size_t count(Verdict verdict) const;
};

}  // namespace rankcheck
