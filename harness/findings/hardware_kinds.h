// The kinds of finding that only `validate` reports. docs/findings.md lists them.
#pragma once

#include <array>

#include "harness/findings/finding.h"

namespace rankcheck {

inline constexpr auto kHardwareKinds = std::to_array<Kind>({
    {Check::hardware, "too-few-gpus", "A host has fewer GPUs than `--expect-gpus` asks for"},
    {Check::hardware, "hosts-differ", "A host's devices or software differ from the others'"},
    {Check::hardware, "dead-device", "A device fails a trivial kernel, or never finishes its work"},
    {Check::hardware, "wrong-elements", "A collective or a copy delivered wrong values"},
    {Check::hardware, "unwritten", "A collective or a copy left a part of its output unwritten"},
    {Check::hardware, "slow-link", "A link is far slower than the others of its sort"},
    {Check::hardware, "unrepeatable", "A device gave different results for the same work"},
    {Check::hardware, "wrong-result", "A device's result is not the oracle's"},
    {Check::hardware, "disagreement", "A device's result differs from that of others of its model"},
    {Check::hardware, "straggler", "A device computes far more slowly than others of its model"},
    {Check::hardware, "unlike-bandwidth", "A collective or a link is slower than under `--like`"},
    {Check::hardware, "unlike-speed", "A device computes more slowly than those under `--like`"},
    {Check::hardware, "unlike-result", "A device's result differs from that under `--like`"},
});

}  // namespace rankcheck
