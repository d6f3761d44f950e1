#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/checks/comparison/ranks.h"

namespace rankcheck::compare {
namespace {

/// A table that is drawn once, or the same at every step, is no noise.
bool is_same_noise(const std::vector<Digest>& first, const std::vector<Digest>& second) {
  constexpr std::size_t kFewestDraws = 3;
  const std::size_t draws = std::min(first.size(), second.size());
  return draws >= kFewestDraws &&
         (std::ranges::includes(first, second) || std::ranges::includes(second, first));
}

void judge_noise(const Recordings& plain, int rank, Answer& answer) {
  for (const auto& [line, draws] : plain[rank].noise) {
    const auto same_line = plain.front().noise.find(line);
    if (same_line == plain.front().noise.end()) continue;
    answer.findings.judge(Check::data);
    if (!is_same_noise(draws, same_line->second)) continue;
    answer.findings.note(
        {.check = Check::data,
         .kind = "same-noise",
         .rank = rank,
         .step = 0,
         .message = "draws the same random numbers as rank 0, for other samples",
         .likely = "all ranks have one seed: add the rank to it, once the model is built",
         .source = line});
  }
}

void judge_count(const EpochSamples& whole, std::size_t due, std::size_t seen,
                 const Recordings& plain, Answer& answer) {
  std::size_t may_drop = whole.batch_size;  // Each rank may drop its last batch.
  for (const Recording& rank : plain) {
    may_drop = std::max(may_drop, rank.epochs.front().batch_size * plain.size());
  }
  answer.findings.judge(Check::data);
  if (due < seen + may_drop) return;
  answer.findings.note(
      {.check = Check::data,
       .kind = "missed",
       .step = 0,
       .message = fmt::format("an epoch of all ranks has {} of the {} samples that one rank's has",
                              seen, due),
       .likely = "the data is split over the ranks twice, or the ranks shuffle it differently "
                 "before they split it",
       .expected = due,
       .observed = seen,
       .source = whole.source});
}

/// This needs samples that are the same in every run, which random augmentation or sampling
/// prevents. The ranks then have a sample that the single rank lacks. Returns whether it could
/// tell.
bool judge_identities(const EpochSamples& whole, const Recordings& plain, Answer& answer) {
  const std::set due(whole.samples.begin(), whole.samples.end());
  std::set<Digest> seen;
  for (const Recording& rank : plain) {
    const auto own = std::ranges::find(rank.epochs, whole.identity, &EpochSamples::identity);
    if (own == rank.epochs.end()) return false;
    seen.insert(own->samples.begin(), own->samples.end());
  }
  if (due.size() < whole.samples.size() || !std::ranges::includes(due, seen)) return false;
  judge_count(whole, due.size(), seen.size(), plain, answer);
  return true;
}

/// If samples cannot be recognised, the lengths of the ranks' epochs must still add up to one
/// rank's.
void judge_epoch(const std::vector<EpochSamples>& wholes, const Recordings& plain, Answer& answer) {
  bool has_identity = false;
  for (const EpochSamples& whole : wholes) has_identity |= judge_identities(whole, plain, answer);
  if (has_identity || wholes.empty()) return;
  std::size_t seen = 0;
  for (const Recording& rank : plain) {
    if (rank.epochs.empty() || rank.epochs.front().source != wholes.front().source) return;
    seen += rank.epochs.front().samples.size();
  }
  judge_count(wholes.front(), wholes.front().samples.size(), seen, plain, answer);
}

}  // namespace

void judge_data(const Trio& runs, const Recordings& plain, Answer& answer) {
  const auto has_other_samples = [&](const Recording& rank) {
    return rank.split.data_rank != runs.observed().front().split.data_rank &&
           !rank.split.splits_sequence;
  };
  const auto other = std::ranges::find_if(runs.observed(), has_other_samples);
  if (other != runs.observed().end()) {
    const auto rank = static_cast<int>(other - runs.observed().begin());
    judge_noise(plain, rank, answer);
    const std::vector<Digest>& states = plain.front().dropout_states;
    if (!states.empty() && states == plain[rank].dropout_states) {
      answer.notes.push_back(
          fmt::format("ranks 0 and {} have the same dropout masks, as they have one seed", rank));
    }
  }
  judge_epoch(runs.expected().front().epochs, plain, answer);
}

}  // namespace rankcheck::compare
