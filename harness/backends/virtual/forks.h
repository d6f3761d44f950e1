// CUDA's rule for forks: once a process has started the driver, no fork of it can use a GPU.
#pragma once

namespace rankcheck::virtual_gpus {

/// A step of `install`.
void register_fork_handler();

/// Any use of a device's memory calls it. Throws where `check_not_forked` does.
void start_driver();

/// Whether this process was forked from one that had started the driver.
bool is_in_bad_fork();

/// Throws CUDA's error in a bad fork.
void check_not_forked();

/// From now on this process counts as freshly started, as a rank server's ranks do.
void forget_fork();

}  // namespace rankcheck::virtual_gpus
