// Ranks that share the work read different samples, and a shuffle changes with the epoch.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "harness/checks/consistency/replicas.h"
#include "harness/findings/findings.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class DataChecks {
 public:
  explicit DataChecks(int ranks) : ranks_(ranks) {}

  void add(const StepPair& steps);
  void add(int rank, int step, const Epoch& epoch);

  /// One batch. A rank's batches stop before the first in which a sample comes again, so they are
  /// all of its first epoch, if it has epochs.
  void add(int rank, int step, const Samples& samples);

  /// The rank trains something new, for which an old order is as good as any.
  void restart(int rank) { ranks_.at(rank).orders.clear(); }

  [[nodiscard]] Findings findings(const std::function<bool(int, int)>& is_data_parallel) const;

 private:
  struct Rank {
    std::unordered_map<Digest, int> batch_of;  ///< By sample.
    std::vector<int> step_of;                  ///< By batch.
    Source source;
    std::map<std::string, Digest> orders;  ///< Of the last epoch over each data set.
  };

  struct Batches {
    int compared = 0;
    int same = 0;
    int first_step = 0;
    Digest first = 0;
    bool vary = false;
    Source source;
  };

  [[nodiscard]] std::optional<Finding> same_batches(int first, int second) const;
  [[nodiscard]] std::optional<Finding> overlap(int first, int second) const;

  std::vector<Rank> ranks_;
  std::map<std::pair<int, int>, Batches> batches_;
  Findings findings_;
};

}  // namespace rankcheck::watch
