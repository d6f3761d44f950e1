// The host's own uses of pinned memory, which race with a copy that it has not waited for.
#pragma once

namespace rankcheck::virtual_gpus {

/// Looks at every operator's arguments, until the host has waited for all such copies.
void watch_pinned_memory();

}  // namespace rankcheck::virtual_gpus
