// From the ranks' records to figures, and from figures to findings. Each stage has a source file.
#pragma once

#include "harness/commands/validate/blame.h"
#include "harness/commands/validate/records.h"

namespace rankcheck::validate {

/// Names the ranks that failed first, or were stuck, and not those that waited for them.
void check_endings(const Hardware& hardware, const Records& records, Assessment& assessment);

/// Fills in the hosts and the devices, also for ranks that recorded nothing.
void gather_inventory(Hardware& hardware, const Records& records);
void check_inventory(const Hardware& hardware, const Records& records,
                     std::optional<int> expected_gpus, Assessment& assessment);

/// busbw over algbw, as in nccl-tests.
double bus_factor(Operation operation, int ranks);
/// A time is the mean of the ranks'.
void gather_collectives(Hardware& hardware, const Records& records);
void check_collectives(const Hardware& hardware, const Records& records, Assessment& assessment);

void gather_links(Hardware& hardware, const Records& records);
/// The slowest first, and so few that timing each alone takes time in proportion to the ranks.
std::vector<Pair> pairs_that_seem_slow(const Hardware& hardware);
/// `records` are of those pairs.
void gather_links_alone(Hardware& hardware, const Records& records);
void check_links(const Hardware& hardware, Assessment& assessment);

/// Devices with the same one must agree bit for bit: their model, and their versions of torch and
/// CUDA.
std::string arithmetic_class(const Hardware& hardware, int rank);
void gather_arithmetic(Hardware& hardware, const Records& records);
/// Unless the ranks have `finished`, their times are those of a few first tries, and are not
/// judged.
void check_arithmetic(const Hardware& hardware, bool finished, Assessment& assessment);

/// A device's time over `yardstick`'s time for the same workload: the median of the workloads that
/// have both, so that one disturbed timing decides nothing.
std::optional<double> slowness(const Hardware& hardware, int rank,
                               const std::vector<ArithmeticFigures>& yardstick);

}  // namespace rankcheck::validate
