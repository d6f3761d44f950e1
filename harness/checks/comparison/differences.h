// How far one run's tensors are from another's, whatever their layouts.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "harness/trace/recording.h"

namespace rankcheck::compare {

enum class Quantity : std::uint8_t { weights, gradient, update, buffer };

/// A whole tensor, as one set of ranks has it.
struct Replica : PieceRecord {
  int rank = 0;  ///< The lowest of them.
};

using Wholes = std::map<std::pair<int, std::string>, std::vector<Replica>>;  ///< By step and name.

/// It leaves out a tensor of which the ranks together lack a part.
Wholes assemble(const Recordings& run);

/// The difference in one whole tensor at one step, for one of its replicas.
struct Difference {
  std::string name;
  int step = 0;
  int rank = 0;         ///< The lowest that holds a piece of this replica.
  double size = 0;      ///< The norm of what is expected.
  double error = 0;     ///< Infinite if what is observed is not finite.
  double factor = 1;    ///< The multiple of the expected that is nearest to the observed.
  double residual = 0;  ///< The error that is left with that factor.
  double floor = 0;     ///< The norm of what it is added to, or of its like, whose rounding it has.
  bool is_absent = false;
  bool is_aligned = true;
  double expected_rate = 0;
  double observed_rate = 0;
  Source source = {};
};

/// By step. A replica is held against the expected one of the same rank, or else the first. It
/// leaves out what either run lacks, or what is not finite in the expected one.
std::vector<Difference> differences(const Wholes& expected, const Wholes& observed,
                                    Quantity quantity);

/// The parameters that get gradients in `run`, and of which no optimizer of `other` has all.
std::vector<std::string> parameters_only_in(const Recordings& run, const Recordings& other);

}  // namespace rankcheck::compare
