// Puts a finding about a split model in terms of its parallel axes. No verdict depends on this.
#pragma once

#include <string>
#include <vector>

#include "harness/checks/reference/evidence.h"

namespace rankcheck {

struct Axis {
  std::string name;  ///< Such as "tensor-parallel".
  int size = 1;
  int stride = 1;  ///< Between neighbouring ranks of the axis.
};

/// The ranks are taken to be numbered as Megatron and torchtitan do it: tensor-parallel ranks are
/// neighbours, then come context, data and pipeline. The expert axis is a part of the data axis,
/// and comes last. The job must have a layout.
std::vector<Axis> axes_of(const Job& job);

enum class Compared : std::uint8_t { gradient, weights };

/// Moves the finding to a rank that holds its tensor. If the holders disagree on that tensor at the
/// finding's step, it also says who has which value, and along which axes they differ.
void locate_in_mesh(Finding& finding, const Launch& launch, Compared compared);

}  // namespace rankcheck
