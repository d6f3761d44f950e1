// The kinds of finding that `compare` adds.
#include "tests/core/checks/comparison/recorded.h"
#include "tests/core/checks/comparison/restarted.h"
#include "tests/core/findings/examples.h"

namespace rankcheck {
namespace {

/// Moves a value of the tensor's in one of the runs, at every step.
Example of_comparison(compare::Recordings compare::Recorded::* run, const char* name,
                      void (*change)(compare::PieceRecord&), bool is_of_commit = false) {
  return [=](bool is_changed) {
    compare::Recorded runs;
    if (is_changed) compare::for_each_record(runs.*run, name, change);
    return (is_of_commit ? runs.against_commit() : runs.against_one_rank())
        .findings.conclude()
        .findings;
  };
}

}  // namespace

Examples compare_examples() {
  using compare::Recorded;
  const auto move_gradient = [](compare::PieceRecord& each) { each.gradient->at(0) += 1; };
  const auto move_value = [](compare::PieceRecord& each) { each.values.at(0) += 1; };
  return {
      {"gradient/depends-on-dealing", of_comparison(&Recorded::dealt, "bias", move_gradient)},
      {"update/depends-on-dealing", of_comparison(&Recorded::dealt, "usage", move_value)},
      {"update/initial-weights", of_comparison(&Recorded::fed, "bias", move_value, true)},
      {"metrics/depends-on-dealing",
       [](bool is_changed) {
         Recorded runs;
         if (is_changed) runs.dealt[0].metrics[0].values[0] += 1;
         return runs.against_one_rank().doubts;
       }},
      {"resume/diverges",
       [](bool is_changed) {
         compare::Restarted runs;
         if (is_changed) compare::move_gradient(runs.resumed[0], 0, 0.01);
         return runs.judge().findings;
       }},
      {"data/changed",
       [=](bool is_changed) {
         Recorded runs;
         compare::for_each_record(runs.fed, "bias", move_gradient);
         runs.fed[0].calls.clear();
         if (is_changed) runs.fed[0].batches[0].inputs[0] += 1;
         return runs.against_commit().findings.conclude().findings;
       }},
  };
}

}  // namespace rankcheck
