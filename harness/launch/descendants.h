// Finds and ends what a process has started. A process group would not do: a daemon leaves its
// group, and so do torchrun's workers.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// From now on, a descendant whose parent dies becomes a child of this process.
void adopt_orphans();

std::set<pid_t> find_children();

/// For each process group of the machine, its members but the leader.
std::map<pid_t, std::vector<pid_t>> find_followers();

/// Returns when the children but `spared`, and all their descendants, are dead and reaped. It needs
/// `adopt_orphans`. With no child, it costs one system call.
void kill_descendants(const std::set<pid_t>& spared = {});

/// Kills the group of a child that is not yet reaped, but for the cleaners of shared memory.
void kill_group(pid_t leader);

/// A zombie is not.
bool is_alive(pid_t pid);

/// Readable once the process has exited. It is not open if the process has been reaped.
Descriptor exit_notice(pid_t pid);

}  // namespace rankcheck
