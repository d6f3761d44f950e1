// Written-out traces of watched ranks.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/checks/consistency/observation.h"

namespace rankcheck::watch {

using Kinds = std::vector<std::string>;

/// Each rank is a process of its own, in a copy of its own. Fields are JSON text, and are laid over
/// those of a sound event.
class Written {
 public:
  using Fields = std::function<std::string(int rank, int step)>;

  /// The ranks are connected. Their optimizer has a "weight" and a "bias", under DDP or not.
  explicit Written(int ranks = 2, bool ddp = true);

  Written& event(int rank, const std::string& type, const std::string& fields = "{}");
  Written& call(int rank, const std::string& operation, const std::string& fields = "{}");
  Written& step(int rank, const std::string& fields = "{}");
  /// On all ranks in turn.
  Written& steps(int count, const Fields& fields = {});
  /// The rank stands idle in torch.distributed.
  Written& waits(int rank);
  Written& fails(int rank, const std::string& fields);
  Written& ends(int rank, int wait_status = 0);
  /// All ranks return.
  Written& finish();

  [[nodiscard]] Judgement judge(const Ignored& ignored = {}) const;
  /// "check/kind" of each finding.
  [[nodiscard]] Kinds kinds() const;
  /// Throws unless there is exactly one.
  [[nodiscard]] Finding finding() const;

  Observation observation;

 private:
  std::vector<int> steps_;  ///< By rank.
};

/// `fields` on rank 1 from step `first` on, with weights that differ from then on.
Written::Fields rank_one_parts(int first, const std::string& fields);

/// `fields` at every step of every rank.
Written::Fields always(const std::string& fields);

}  // namespace rankcheck::watch
