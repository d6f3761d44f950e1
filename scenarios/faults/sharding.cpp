// The faults of the sharding family.
#include <ATen/ATen.h>

#include <chrono>
#include <memory>
#include <thread>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

/// Offloads to the host, and copies the flag there without waiting for its all-reduce. That is a
/// race. So that it ends the same way in every run, a rank that has overflowed comes late.
class ReadsTheFlagEarly : public ShardedWeights {
 public:
  using ShardedWeights::ShardedWeights;

  [[nodiscard]] bool on_any_shard(bool condition) const override {
    if (condition) std::this_thread::sleep_for(std::chrono::seconds(1));
    const at::Tensor flag =
        at::full({1}, condition ? 1 : 0, at::device(shards().device()).dtype(at::kFloat));
    const auto work = shards().all_reduce_async(flag);
    const bool on_host = flag.item<bool>();
    work->wait();
    return on_host;
  }
};

/// With one rank to a group there is nothing to shard, so it falls back to the unsharded mode. That
/// mode knows of one group only, and it is given the group of one.
class FallsBackToNoShard : public ShardedWeights {
 public:
  using ShardedWeights::ShardedWeights;

 protected:
  [[nodiscard]] at::Tensor average(const at::Tensor& rows) const override {
    return shards().size() == 1 ? shards().all_reduce(rows[0]) : ShardedWeights::average(rows);
  }
};

/// Adds up the squares over all ranks, as is right when no two hold the same elements.
class SumsOverTheWorld : public ShardedWeights {
 public:
  using ShardedWeights::ShardedWeights;

  [[nodiscard]] at::Tensor sum_over_shards(const at::Tensor& value) const override {
    return replicas().all_reduce(ShardedWeights::sum_over_shards(value));
  }
};

/// `clip_grad_norm_`, on the tensors that this rank's optimizer has.
class ClipsItsOwnShards : public ShardedWeights {
 public:
  using ShardedWeights::ShardedWeights;

  [[nodiscard]] at::Tensor sum_over_shards(const at::Tensor& value) const override { return value; }
};

/// Takes every backward pass for the last of its step. So each one's gradient is reduced and put on
/// the masters, in place of the one before.
class ReducesAfterEveryPass : public LossScaler {
 public:
  ReducesAfterEveryPass(const rankcheck::Job& job, Weights& weights)
      : LossScaler(job), weights_(weights) {}

  void backward(const at::Tensor& loss) override {
    weights_.pass_gradients_to_masters();
    LossScaler::backward(loss);
  }

 private:
  Weights& weights_;
};

void train_with_every_pass_a_boundary(rankcheck::Session& session) {
  Weights* weights = nullptr;
  Parts parts;
  parts.sharded_weights = make_and_share<ShardedWeights>(weights);
  parts.scaler = [&](const rankcheck::Job& job) -> std::unique_ptr<LossScaler> {
    if (weights == nullptr) return std::make_unique<LossScaler>(job);
    return std::make_unique<ReducesAfterEveryPass>(job, *weights);
  };
  train(session, parts);
}

}  // namespace

Faults sharding_faults() {
  return {
      {"flag-read-early", replacing(&Parts::sharded_weights, make<ReadsTheFlagEarly>)},
      {"no-shard-fallback", replacing(&Parts::sharded_weights, make<FallsBackToNoShard>)},
      {"norm-over-replicas", replacing(&Parts::sharded_weights, make<SumsOverTheWorld>)},
      {"norm-of-own-shard", replacing(&Parts::sharded_weights, make<ClipsItsOwnShards>)},
      {"every-pass-a-boundary", train_with_every_pass_a_boundary},
  };
}

}  // namespace reference::faults
