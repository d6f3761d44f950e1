// What sound trainers do in different ways. It is observed, so that no trainer has to adopt ours.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/checks/reference/evidence.h"
#include "harness/checks/reference/optimizers.h"

namespace rankcheck {

struct UpdateConventions {
  Ramp ramp = Ramp::between;
  std::set<std::string> undecayed;  ///< The biases, norms and embeddings that get no weight decay.
};

/// Goes by the first updates of rank 0. Every later update, rank and launch is held to the same.
UpdateConventions observe_updates(const Launch& main);

/// Which of the job's `features_with_fallback` the trainer is seen to lack.
std::vector<Feature> find_lacks(const Launch& main, const std::vector<Finding>& findings);

}  // namespace rankcheck
