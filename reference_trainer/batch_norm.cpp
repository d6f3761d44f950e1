#include "reference_trainer/batch_norm.h"

#include <ATen/ATen.h>

#include <utility>
#include <vector>

namespace reference {
namespace {

/// `own` gets the sum of all ranks' gradients for its row.
at::Tensor all_gather_with_gradient(const at::Tensor& own, const World& world) {
  std::vector<at::Tensor> rows = world.all_gather(own).unbind();
  rows[world.rank()] = own;
  at::Tensor all = at::stack(rows);
  if (all.requires_grad()) {
    all.register_hook([world](const at::Tensor& gradient) { return world.all_reduce(gradient); });
  }
  return all;
}

}  // namespace

StatisticsPool::StatisticsPool(World world) : world_(std::move(world)) {}

rankcheck::Statistics StatisticsPool::pool(const rankcheck::Statistics& own) const {
  const at::Tensor all = all_gather_with_gradient(at::stack({own.mean, own.variance}), world_);
  const at::Tensor means = all.select(1, 0);
  const at::Tensor variances = all.select(1, 1);
  const at::Tensor sizes = counts(own.count).unsqueeze(1);
  const at::Tensor shares = sizes / sizes.sum();

  // The spread within each rank's samples, and the spread between the ranks.
  const at::Tensor mean = (shares * means).sum(0);
  return {.mean = mean,
          .variance = (shares * (variances + (means - mean).square())).sum(0),
          .count = sizes.sum().item<std::int64_t>()};
}

at::Tensor StatisticsPool::counts(std::int64_t own) const {
  return world_.all_gather(at::full({}, own, at::device(world_.device()).dtype(at::kLong)));
}

}  // namespace reference
