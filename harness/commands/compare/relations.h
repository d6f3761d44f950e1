// Which runs each relation takes. checks/comparison judges them. Each may throw NoVerdict.
#pragma once

#include "harness/checks/comparison/relation.h"
#include "harness/commands/compare/compare.h"
#include "harness/commands/compare/runs.h"

namespace rankcheck::compare {

/// `reference` is the command for one rank. It includes the samples dealt anew.
Answer against_one_rank(Runs& runs, const watch::ScriptSpec& spec,
                        const watch::ScriptSpec& reference, const CompareOptions& options);

/// `at_commit` is `spec` in a checkout of the commit.
Answer against_commit(Runs& runs, const watch::ScriptSpec& spec,
                      const watch::ScriptSpec& at_commit);

}  // namespace rankcheck::compare
