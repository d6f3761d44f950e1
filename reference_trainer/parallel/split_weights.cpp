#include "reference_trainer/parallel/split_weights.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "reference_trainer/flat.h"

namespace reference {
namespace {

constexpr const char* kTiedWeight = "embedding.weight";

}  // namespace

SplitWeights::SplitWeights(rankcheck::Model& model, const rankcheck::Job& job, const World& world,
                           const Mesh& mesh)
    : Weights(model, job, world),
      world_(world),
      mesh_(mesh),
      splits_sequences_(job.parallel->sequence) {
  rankcheck::NamedTensors parts;
  for (const auto& master : masters()) {
    const std::string& name = master.key();
    const Placement& where = placements_[name] = placement_of(name, job);
    if (std::ranges::count(where.stages, mesh.pipeline.rank()) == 0) continue;
    whole_shapes_[name] = master->sizes().vec();
    parts.insert(name, SplitWeights::own_part(name, *master));
  }
  keep_only(parts);
}

std::unique_ptr<torch::optim::Optimizer> SplitWeights::make_algorithm(
    rankcheck::Session& session) const {
  std::vector<rankcheck::Shard> shards;
  for (const auto& master : masters()) {
    rankcheck::Shard shard{.name = master.key(),
                           .values = *master,
                           .whole = whole_shapes_.at(master.key()),
                           .offsets = std::vector<std::int64_t>(master->dim()),
                           .holders = {world_.rank()}};
    const auto split_along = [&](const Axis& axis, std::int64_t dim) {
      shard.offsets[dim] = axis.rank() * master->size(dim);
      std::vector<int> holders;
      for (const int holder : shard.holders) {
        for (const int peer : axis.ranks()) holders.push_back(holder + peer - world_.rank());
      }
      shard.holders = holders;
    };
    const Placement& where = placement(master.key());
    if (where.is_expert) split_along(mesh_.expert, 0);
    if (where.tensor_dim) split_along(mesh_.tensor, *where.tensor_dim);
    shards.push_back(shard);
  }
  return session.make_sharded_optimizer(shards);
}

void SplitWeights::pass_gradients_to_masters() {
  Weights::pass_gradients_to_masters();
  sum_gradients(mesh_.tensor, [&](const std::string& name) { return is_partial(name); });
  sum_gradients(mesh_.context, [](const std::string&) { return true; });
  for (const Axis* axis : {&mesh_.data, &mesh_.expert_replicas}) {
    sum_gradients(*axis, [&](const std::string& name) { return &replicas_of(name) == axis; });
  }
  for (const auto& master : masters()) master->grad().div_(divisor(master.key()));
  // Last, so that the two copies end with the same bits, however each stage's sums have rounded.
  sum_gradients(mesh_.ends, [](const std::string& name) { return name == kTiedWeight; });
}

at::Tensor SplitWeights::whole(const std::string& name, const at::Tensor& part) const {
  const Placement& where = placement(name);
  const at::Tensor own_experts =
      where.tensor_dim ? mesh_.tensor.all_gather(part, *where.tensor_dim) : part;
  return where.is_expert ? mesh_.expert.all_gather(own_experts, 0) : own_experts;
}

at::Tensor SplitWeights::own_part(const std::string& name, const at::Tensor& whole) const {
  const Placement& where = placement(name);
  const at::Tensor own_experts = where.is_expert ? mesh_.expert.own_chunk(whole, 0) : whole;
  return where.tensor_dim ? mesh_.tensor.own_chunk(own_experts, *where.tensor_dim) : own_experts;
}

at::Tensor SplitWeights::sum_over_shards(const at::Tensor& value) const {
  return world_.all_reduce(value);
}

bool SplitWeights::on_any_shard(bool condition) const { return world_.any(condition); }

bool SplitWeights::counts_in_norm(const std::string& name) const {
  return (placement(name).tensor_dim || mesh_.tensor.is_first()) && mesh_.context.is_first() &&
         replicas_of(name).is_first() && (name != kTiedWeight || mesh_.ends.is_first());
}

bool SplitWeights::is_partial(const std::string& name) const {
  const Placement& where = placement(name);
  return !where.tensor_dim && (where.is_in_split_region || splits_sequences_);
}

int SplitWeights::divisor(const std::string& /*name*/) const { return mesh_.data.size(); }

const Axis& SplitWeights::replicas_of(const std::string& name) const {
  return placement(name).is_expert ? mesh_.expert_replicas : mesh_.data;
}

void SplitWeights::sum_gradients(const Axis& axis,
                                 const std::function<bool(const std::string&)>& is_chosen) {
  std::vector<at::Tensor> gradients;
  for (const auto& master : masters()) {
    if (is_chosen(master.key())) gradients.push_back(master->grad());
  }
  if (axis.size() == 1 || gradients.empty()) return;
  const std::vector<at::Tensor> sums = unflatten(axis.all_reduce(flatten(gradients)), gradients);
  for (std::size_t i = 0; i < gradients.size(); ++i) gradients[i].copy_(sums[i]);
}

}  // namespace reference
