// The kinds of finding that only `watch` reports. docs/findings.md lists them.
#pragma once

#include <array>

#include "harness/findings/finding.h"

namespace rankcheck {

inline constexpr auto kWatchKinds = std::to_array<Kind>({
    {Check::loss, "eval-mode", "The model goes on training in the mode of its evaluation"},
    {Check::gradient, "not-cleared", "A gradient that a step consumed went into the next one too"},
    {Check::gradient, "discarded",
     "Gradients that were to accumulate were cleared before the step"},
    {Check::gradient, "clipped-while-scaled", "Gradients were clipped with the loss scale on them"},
    {Check::update, "never-updated", "A parameter gets gradients, and no update"},
    {Check::update, "nothing-learned", "The optimizer steps, and the model learns nothing"},
    {Check::replicas, "copied-shards", "Shards that are meant to differ start as copies"},
    {Check::update, "non-finite", "A step made infinities or NaNs of finite gradients"},
    {Check::collectives, "order", "The ranks issue like collectives in different orders"},
    {Check::checkpoint, "read-too-early", "A rank loads a checkpoint that another may be saving"},
});

}  // namespace rankcheck
