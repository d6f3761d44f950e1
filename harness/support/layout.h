// Where rankcheck's own files are. The build tree and an installation have the same layout. What
// links LibTorch may be elsewhere: see harness/launch/parts.h.
#pragma once

#include "harness/support/files.h"

namespace rankcheck {

/// The folder above the running executable's: it holds bin/, lib/ and share/.
inline fs::path prefix() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

inline fs::path catalog_folder() { return prefix() / "share/rankcheck/scenarios"; }

/// Holds only the package `rankcheck`, so that it can go on PYTHONPATH and shadow nothing.
inline fs::path python_folder() { return prefix() / "share/rankcheck/python"; }

/// Holds only libraries of rankcheck's, so that it can go on a library path and shadow nothing.
inline fs::path shim_folder() { return prefix() / "lib/rankcheck"; }
inline constexpr const char* kShimLibrary = "librankcheck_shim.so";
inline constexpr const char* kStandInsLibrary = "librankcheck_stand_ins.so";

}  // namespace rankcheck
