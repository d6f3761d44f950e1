// Starts a program, for a Child or for a watched command.
#pragma once

#include "harness/launch/child.h"

namespace rankcheck {

/// The program is found as a shell would find it, and gets a process group of its own and no input.
/// `environment` is all of it. Returns -1 and sets errno if it cannot start.
pid_t spawn(std::vector<std::string> argv, const Variables& environment, const Descriptor& log,
            const Descriptor& channel = {});

}  // namespace rankcheck
