// What a process would have removed, had it not been killed.
#pragma once

#include <sys/types.h>

#include <set>

#include "harness/support/files.h"

namespace rankcheck {

/// The files behind its data loader: the socket on which Python's `multiprocessing` listens, and a
/// batch that torch is just putting into shared memory. Nothing that a script names itself.
std::set<fs::path> find_leftovers(pid_t pid);

void remove_leftovers(const std::set<fs::path>& leftovers);

}  // namespace rankcheck
