// The faults of the checkpoints family.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

namespace fs = std::filesystem;
using rankcheck::Job;

/// Every rank finds the staged file, and every rank moves it into place.
class EveryRankRenames : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;

  void save(const Snapshot& snapshot, const fs::path& path) override {
    const fs::path staged = path.string() + ".staged";
    Checkpointer::save(snapshot, staged);
    fs::rename(staged, path);
    world().barrier();
  }
};

/// Hands the snapshot to the other thread as it is, with the tensors that training goes on to
/// change.
class SavesLiveTensors : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;

  void save(const Snapshot& snapshot, const fs::path& path) override {
    if (!world().is_main()) return;
    start_in_background([this, snapshot, path] {
      fs::create_directories(path.parent_path());
      write(path, serialize(snapshot));
    });
  }
};

/// Starts the loader's workers during setup. They draw an order at once, for the epoch that a new
/// sampler believes it to be, and the first epoch of the launch gets that order.
class PrefetchesDuringSetup : public Sampler {
 public:
  PrefetchesDuringSetup(const Job& job, int rank) : Sampler(job, rank) {
    if (job.data.loader_workers > 0) prefetched_ = Sampler::order(0);
  }

 protected:
  [[nodiscard]] Rows order(int epoch) const override {
    return std::exchange(prefetched_, std::nullopt).value_or(Sampler::order(epoch));
  }

 private:
  mutable std::optional<Rows> prefetched_;
};

/// Skips the consumed batches with a new loader, whose own count of epochs starts at 0.
class SkipsWithNewLoader : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] std::vector<Rows> remaining_batches(int epoch, int steps_done) const override {
    constexpr int kNewLoadersEpoch = 0;
    return Sampler::remaining_batches(steps_done > 0 ? kNewLoadersEpoch : epoch, steps_done);
  }
};

/// Corrects the loader's position for batches that were fetched ahead, one for each other rank,
/// although the position has already left those out.
class MovesThePositionBack : public Sampler {
 public:
  using Sampler::Sampler;

  [[nodiscard]] std::vector<Rows> remaining_batches(int epoch, int steps_done) const override {
    return Sampler::remaining_batches(epoch, std::max(steps_done - (job().processes() - 1), 0));
  }
};

/// Puts the generator in the state of the coming step once a step's batches have been drawn. That
/// is in time for every step but the first after a resume.
class RestoresAfterDrawing : public Augmenter {
 public:
  RestoresAfterDrawing(const Job& job, int rank)
      : Augmenter(job, rank), coming_(Augmenter::generator(-1)) {}

 protected:
  [[nodiscard]] at::Generator generator(int step) override {
    return std::exchange(coming_, Augmenter::generator(step + 1));
  }

 private:
  at::Generator coming_;
};

/// Seeds the generator as the process starts, and leaves its state out of the checkpoints.
class SeedsDropoutOnce : public Augmenter {
 public:
  using Augmenter::Augmenter;

  void seed_dropout(at::Device device, int /*step*/) override {
    if (!std::exchange(is_seeded_, true)) Augmenter::seed_dropout(device, 0);
  }

 private:
  bool is_seeded_ = false;
};

/// The scaler is made anew for each launch, and is not among the things that are loaded.
class StartsAfresh : public LossScaler {
 public:
  using LossScaler::LossScaler;

  void load(State /*state*/) override {}
};

/// Loads in place, as a distributed checkpoint does: only into tensors that exist already. A step
/// with zero gradients makes them, for the parameters that `is_stepped` picks.
class LoadsIntoTemplate : public Optimizer {
 public:
  using Optimizer::Optimizer;

  void load(const State& state) override {
    State found = state;
    std::erase_if(found.moments,
                  [&](const auto& entry) { return !is_stepped(weights().masters()[entry.first]); });
    Optimizer::load(found);
  }

 private:
  [[nodiscard]] virtual bool is_stepped(const at::Tensor& master) const = 0;
};

class StepsTheTrainable : public LoadsIntoTemplate {
 public:
  using LoadsIntoTemplate::LoadsIntoTemplate;

 private:
  [[nodiscard]] bool is_stepped(const at::Tensor& master) const override {
    return master.requires_grad();
  }
};

/// Does not step at all if there are gradients, for fear of applying them. This trainer has some
/// from the start: it allocates them up front, as zeros.
class StepsUnlessGradients : public LoadsIntoTemplate {
 public:
  StepsUnlessGradients(const Job& job, const Weights& weights,
                       std::unique_ptr<torch::optim::Optimizer> algorithm)
      : LoadsIntoTemplate(job, weights, std::move(algorithm)) {
    for (const auto& master : weights.masters()) master->mutable_grad() = at::zeros_like(*master);
  }

 private:
  [[nodiscard]] bool is_stepped(const at::Tensor& /*master*/) const override {
    return gradients().empty();
  }
};

/// Saves the ranks' shards side by side, and hands each rank the one in its own place.
class KeepsShardsByRank : public ShardedWeights {
 public:
  using ShardedWeights::ShardedWeights;

  [[nodiscard]] at::Tensor whole(const std::string& /*name*/,
                                 const at::Tensor& part) const override {
    return shards().all_gather(part);
  }
  [[nodiscard]] at::Tensor own_part(const std::string& /*name*/,
                                    const at::Tensor& whole) const override {
    return whole[shards().rank()];
  }
};

}  // namespace

Faults checkpoint_faults() {
  return {
      {"every-rank-renames", replacing(&Parts::checkpointer, make<EveryRankRenames>)},
      {"live-tensors-saved", replacing(&Parts::checkpointer, make<SavesLiveTensors>)},
      {"prefetch-before-epoch", replacing(&Parts::sampler, make<PrefetchesDuringSetup>)},
      {"skip-resets-epoch", replacing(&Parts::sampler, make<SkipsWithNewLoader>)},
      {"position-moved-back", replacing(&Parts::sampler, make<MovesThePositionBack>)},
      {"drawn-before-restored", replacing(&Parts::augmenter, make<RestoresAfterDrawing>)},
      {"generator-not-saved", replacing(&Parts::augmenter, make<SeedsDropoutOnce>)},
      {"scaler-not-loaded", replacing(&Parts::scaler, make<StartsAfresh>)},
      {"frozen-state-dropped", replacing(&Parts::optimizer, make<StepsTheTrainable>)},
      {"empty-template", replacing(&Parts::optimizer, make<StepsUnlessGradients>)},
      {"shards-by-rank", replacing(&Parts::sharded_weights, make<KeepsShardsByRank>)},
  };
}

}  // namespace reference::faults
