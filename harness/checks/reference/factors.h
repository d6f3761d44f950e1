// The factors by which a trainer is usually off, so that a ratio can name its cause.
#pragma once

#include <rankcheck/job.h>

#include <optional>
#include <string>

namespace rankcheck {

/// Explains `factor`, an observed value over the expected one, if it is within the relative
/// `tolerance` of the loss scale, the world size, the accumulation, their product or an inverse.
/// In a split model, the size of each parallel axis stands in for the world size.
/// `what` is a plural such as "gradients".
std::optional<std::string> explain_factor(double factor, double tolerance, const Job& job,
                                          std::optional<double> loss_scale, std::string_view what);

}  // namespace rankcheck
