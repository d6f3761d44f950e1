// The races that the virtual GPUs find on a CUDA build of torch. docs/findings.md lists them.
#pragma once

#include <array>

#include "harness/findings/finding.h"

namespace rankcheck {

inline constexpr auto kStreamKinds = std::to_array<Kind>({
    {Check::streams, "not-awaited", "A collective's tensor is used before it is waited for"},
    {Check::streams, "missing-wait", "Two streams use a tensor, and neither waits for the other"},
    {Check::streams, "reused-too-early", "A freed tensor's memory is reused while still in use"},
    {Check::streams, "pinned-too-early", "The host touches pinned memory during a copy"},
});

}  // namespace rankcheck
