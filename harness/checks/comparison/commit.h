// The working tree against a commit: with one layout and one seed, everything must agree.
#pragma once

#include "harness/checks/comparison/relation.h"

namespace rankcheck::compare {

/// `runs.expected` is the commit's. It reports the first difference on the way from the weights and
/// the inputs, through the modules, to the gradients, as the later ones follow from that.
void judge_against_commit(const Trio& runs, Answer& answer);

}  // namespace rankcheck::compare
