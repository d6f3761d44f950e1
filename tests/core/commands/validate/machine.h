// The figures of a sound machine of real GPUs, for tests to spoil.
#pragma once

#include <string>
#include <vector>

#include "harness/commands/validate/checks.h"

namespace rankcheck::validate::test {

using Strings = std::vector<std::string>;

/// What the ranks record in the inventory. The hosts are "node0", "node1" and so on.
Records sound_inventory(int hosts, int gpus_each);

/// A copy takes 1 ms within a host and 10 ms between hosts, and a product 1 ms.
Hardware sound_machine(int hosts, int gpus_each);

LinkFigures& link(Hardware& hardware, int from, int to);

/// Its first workload.
ArithmeticFigures& work(Hardware& hardware, int rank);

/// Each as in "device 2: hardware/straggler" or "link 1 3: hardware/slow-link".
Strings blamed(const std::vector<Suspect>& suspects);

}  // namespace rankcheck::validate::test
