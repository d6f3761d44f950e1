// The runs of `compare --resume` and `--resume-with`. checks/comparison/resume.h judges them.
//
// The script runs until it has saved a checkpoint, and is stopped. It starts again, from the files
// that this has left. Then it runs from the user's own files past that step, with no interruption.
#pragma once

#include <string>
#include <vector>

#include "harness/checks/comparison/relation.h"
#include "harness/commands/compare/runs.h"
#include "harness/trace/restart.h"

namespace rankcheck::compare {

struct Resumption {
  Answer answer;
  int steps = 0;  ///< How far a run has to go to be a few steps past the checkpoint.
};

/// `spec.steps` bounds the wait for a checkpoint. `restart` is the command of the second start, in
/// which `{checkpoint}` is for a shell to read. The user's files are as they were afterwards.
Resumption against_restart(Runs& runs, const watch::ScriptSpec& spec,
                           const std::vector<std::string>& restart);

/// What `{checkpoint}` may stand for, the likeliest first.
std::vector<fs::path> checkpoint_candidates(const Restarts& interrupted);

/// Puts the path in the place of each `{checkpoint}`, and of any quotes around that.
std::string with_checkpoint(std::string line, const fs::path& checkpoint);

}  // namespace rankcheck::compare
