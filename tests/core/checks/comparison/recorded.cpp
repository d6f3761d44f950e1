#include "tests/core/checks/comparison/recorded.h"

#include "harness/checks/comparison/commit.h"
#include "harness/checks/comparison/ranks.h"

namespace rankcheck::compare {
namespace {

Recording sound_rank(double noise) {
  const auto sketch = [&](double first, double second) {
    return Sketch{first * (1 + noise), second * (1 - noise), 1};
  };
  Recording rank;
  for (int step = 0; step < 6; ++step) {
    for (const char* name : {"weight", "bias"}) {
      rank.tensors.push_back({.name = name,
                              .count = 2,
                              .whole_count = 2,
                              .step = step,
                              .values = sketch(3, step),
                              .gradient = sketch(step + 1, -2),
                              .update = sketch(0.5, 0.25),
                              .rate = 0.1});
    }
    rank.tensors.push_back(
        {.name = "usage", .step = step, .is_buffer = true, .values = sketch(step, 4)});
    rank.batches.push_back({.step = step, .inputs = {1.0 * step, 1}});
  }
  rank.metrics = {{.source = "t.py:30", .step = 4, .values = {0.5, 12}}};
  rank.calls = {{.name = "first (Linear)", .inputs = {1, 2}, .outputs = {3, 4}},
                {.name = "block.last (Linear)", .inputs = {5, 6}, .outputs = {7, 8}},
                {.name = "block (Block)", .inputs = {3, 4}, .outputs = {7, 8}},
                {.name = "Net", .inputs = {1, 2}, .outputs = {7, 8}}};
  return rank;
}

}  // namespace

Recorded::Recorded() : single{sound_rank(0)}, nudged{sound_rank(2e-7)} {
  for (int rank = 0; rank < 2; ++rank) {
    plain.push_back(sound_rank(0));
    plain.back().split = {.data_rank = rank, .data_size = 2, .splits_batch = true};
  }
  fed = dealt = rotated = plain;
}

Answer Recorded::against_one_rank(bool accepts_dealing) const {
  Answer answer;
  const Trio trio(fed, single, nudged);
  const bool depends =
      judge_dealing(trio, plain, dealt, [&] { return rotated; }, accepts_dealing, answer);
  judge_against_one_rank(trio, depends, answer);
  judge_data(trio, plain, answer);
  return answer;
}

Answer Recorded::against_commit() const {
  Answer answer;
  const Recordings moved = {nudged[0], nudged[0]};
  judge_against_commit(Trio(fed, plain, moved), answer);
  return answer;
}

void for_each_record(Recordings& run, const std::string& name,
                     const std::function<void(PieceRecord&)>& edit) {
  for (Recording& rank : run) {
    for (PieceRecord& record : rank.tensors) {
      if (record.name == name) edit(record);
    }
  }
}

void scale(Sketch& sketch, double factor) {
  for (double& value : sketch) value *= factor;
}

std::vector<std::string> kinds_of(const Answer& answer) {
  std::vector<std::string> kinds;
  for (const Finding& each : answer.findings.conclude().findings) {
    kinds.push_back(check_and_kind(each.check, each.kind));
  }
  return kinds;
}

}  // namespace rankcheck::compare
