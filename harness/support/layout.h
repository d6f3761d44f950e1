// Where rankcheck's own files are. The build tree and an installation have the same layout.
#pragma once

#include "harness/support/files.h"

namespace rankcheck {

/// The folder above the running executable's: it holds bin/, lib/, libexec/ and share/.
inline fs::path prefix() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

inline fs::path catalog_folder() { return prefix() / "share/rankcheck/scenarios"; }
inline fs::path reference_executable() { return prefix() / "libexec/rankcheck-reference"; }
inline fs::path faults_executable() { return prefix() / "libexec/rankcheck-faults"; }
inline fs::path judge_executable() { return prefix() / "libexec/rankcheck-judge"; }
inline fs::path rendezvous_executable() { return prefix() / "libexec/rankcheck-rendezvous"; }
inline fs::path validator_executable() { return prefix() / "libexec/rankcheck-validator"; }

/// Holds only what is preloaded, so that it can go on a library path without shadowing anything.
inline fs::path shim_folder() { return prefix() / "lib/rankcheck"; }
inline constexpr const char* kShimLibrary = "librankcheck_shim.so";
inline constexpr const char* kStandInsLibrary = "librankcheck_stand_ins.so";

}  // namespace rankcheck
