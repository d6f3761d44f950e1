#include "reference_trainer/sharding.h"

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>
#include <torch/utils.h>

#include <algorithm>

namespace reference {
namespace {

std::vector<int> shard_group(int rank, int size) {
  return spaced_ranks(rank / size * size, size, 1);
}

World among(const std::vector<int>& ranks, rankcheck::Session& session, const World& world) {
  return std::ssize(ranks) == world.size() ? world
                                           : World(session.make_group(ranks), world.devices());
}

/// With rows of zeros added, up to so many: a collective needs the same size from every rank.
at::Tensor padded(const at::Tensor& tensor, std::int64_t rows) {
  std::vector<std::int64_t> shape = tensor.sizes().vec();
  shape[0] = rows - tensor.size(0);
  return at::cat({tensor, tensor.new_zeros(shape)});
}

}  // namespace

ShardedWeights::ShardedWeights(rankcheck::Model& model, rankcheck::Session& session,
                               const World& world)
    : Weights(model, session.job(), world),
      holders_(shard_group(world.rank(), session.job().shard_group_size())),
      shards_(among(holders_, session, world)),
      replicas_(among(spaced_ranks(shards_.rank(), world.size() / shards_.size(), shards_.size()),
                      session, world)) {
  for (const std::string& name : masters().keys()) {
    replace_master(name, ShardedWeights::own_part(name, masters()[name]));
  }
}

std::unique_ptr<torch::optim::Optimizer> ShardedWeights::make_algorithm(
    rankcheck::Session& session) const {
  std::vector<rankcheck::Shard> blocks;
  for (const auto& parameter : parameters()) {
    std::vector<std::int64_t> offsets(parameter->dim());
    offsets[0] = std::min(shards_.rank() * block_rows(*parameter), parameter->size(0));
    blocks.push_back({.name = parameter.key(),
                      .values = masters()[parameter.key()],
                      .whole = parameter->sizes().vec(),
                      .offsets = offsets,
                      .holders = holders_});
  }
  return session.make_sharded_optimizer(blocks);
}

void ShardedWeights::pass_gradients_to_masters() {
  std::vector<at::Tensor> columns;  // Each has a row for each shard.
  std::vector<std::int64_t> widths;
  for (const auto& parameter : parameters()) {
    const at::Tensor gradient = std::exchange(parameter->mutable_grad(), at::Tensor());
    const at::Tensor wide =
        (gradient.defined() ? gradient : at::zeros_like(*parameter)).to(at::kFloat);
    const at::Tensor blocks =
        padded(wide, shards_.size() * block_rows(wide)).view({shards_.size(), -1});
    columns.insert(columns.end(),
                   {blocks, wide.new_full({shards_.size(), 1}, gradient.defined() ? 1 : 0)});
    widths.insert(widths.end(), {blocks.size(1), 1});
  }
  const std::vector<at::Tensor> means = average(at::cat(columns, 1)).split_with_sizes(widths);
  auto mean = means.begin();
  for (const auto& master : masters()) {
    const at::Tensor& block = *mean++;
    const bool is_used = mean++->item<bool>();
    if (is_used) master->mutable_grad() = block.narrow(0, 0, master->numel()).view_as(*master);
  }
}

at::Tensor ShardedWeights::average(const at::Tensor& rows) const {
  const at::Tensor own = shards_.reduce_scatter(rows / (shards_.size() * replicas_.size()));
  return replicas_.size() > 1 ? replicas_.all_reduce(own) : own;
}

void ShardedWeights::refresh_model() {
  const torch::NoGradGuard no_grad;
  std::vector<at::Tensor> blocks;
  std::vector<std::int64_t> widths;
  for (const auto& parameter : parameters()) {
    blocks.push_back(padded(masters()[parameter.key()], block_rows(*parameter)).flatten());
    widths.push_back(blocks.back().numel());
  }
  const std::vector<at::Tensor> columns =
      shards_.all_gather(at::cat(blocks)).split_with_sizes(widths, 1);
  auto column = columns.begin();
  for (const auto& parameter : parameters()) {
    parameter->copy_(column++->flatten().narrow(0, 0, parameter->numel()).view_as(*parameter));
  }
}

at::Tensor ShardedWeights::whole(const std::string& /*name*/, const at::Tensor& part) const {
  return shards_.all_gather_uneven(part.detach());
}

at::Tensor ShardedWeights::own_part(const std::string& /*name*/, const at::Tensor& whole) const {
  const std::int64_t rows = block_rows(whole);
  return whole.slice(0, shards_.rank() * rows, (shards_.rank() + 1) * rows);
}

// Over the shards and not the world, in which each element would count once for each replica.
at::Tensor ShardedWeights::sum_over_shards(const at::Tensor& value) const {
  return shards_.all_reduce(value);
}

bool ShardedWeights::on_any_shard(bool condition) const { return shards_.any(condition); }

std::int64_t ShardedWeights::block_rows(const at::Tensor& whole) const {
  return at::ceil_div<std::int64_t>(whole.size(0), shards_.size());
}

}  // namespace reference
