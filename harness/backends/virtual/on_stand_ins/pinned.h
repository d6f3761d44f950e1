// The host's own uses of pinned memory, which race with a copy that it has not waited for.
#pragma once

#include <c10/core/Storage.h>

namespace rankcheck::virtual_gpus {

/// Looks at every operator's arguments, until the host has waited for all such copies.
void watch_pinned_memory();

/// The host is about to read all of it, with no operator.
void note_saving(const c10::Storage& storage);

}  // namespace rankcheck::virtual_gpus
