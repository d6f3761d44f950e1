// The libc shim's entry points. The probe finds them with dlsym, as it is preloaded and not linked.
#pragma once

/// Told the name of each file that the process opens for writing or moves into place, after the
/// call has succeeded. A relative `path` starts at the descriptor `folder`, which may be AT_FDCWD.
using RankcheckWriteObserver = void (*)(int folder, const char* path);

extern "C" void rankcheck_observe_writes(RankcheckWriteObserver observer);

/// Told of each call that has changed a file or a folder, such as "open", "write" or "rename". It
/// gets a `path` as above, a `descriptor`, or for "open" both; the other is null or -1.
using RankcheckFileObserver = void (*)(const char* operation, int folder, const char* path,
                                       int descriptor);

extern "C" void rankcheck_observe_files(RankcheckFileObserver observer);
