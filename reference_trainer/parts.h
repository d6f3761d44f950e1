// What a trainer is made of. To change how it trains, derive from a part and replace its factory:
//
//     Parts parts;
//     parts.sampler = make<MySampler>;
//     train(session, parts);
#pragma once

#include <rankcheck/trainer.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "reference_trainer/batch_norm.h"
#include "reference_trainer/checkpointer.h"
#include "reference_trainer/evaluator.h"
#include "reference_trainer/loader.h"
#include "reference_trainer/logger.h"
#include "reference_trainer/loss_scaler.h"
#include "reference_trainer/optimizer.h"
#include "reference_trainer/parallel/pipeline.h"
#include "reference_trainer/parallel/sequence.h"
#include "reference_trainer/parallel/split_weights.h"
#include "reference_trainer/preemption.h"
#include "reference_trainer/reducer.h"
#include "reference_trainer/sampler.h"
#include "reference_trainer/sharding.h"
#include "reference_trainer/step.h"
#include "reference_trainer/strategy.h"
#include "reference_trainer/world.h"

namespace reference {

template <typename Part, typename... Arguments>
using Factory = std::function<std::unique_ptr<Part>(Arguments...)>;

/// The factory that hands its arguments to `Part`'s constructor.
template <typename Part>
inline const auto make = []<typename... Arguments>(Arguments&&... arguments) {
  return std::make_unique<Part>(std::forward<Arguments>(arguments)...);
};

/// On the host. Unless it is streamed, every rank holds a set whole, and the sampler picks its
/// rows.
struct Datasets {
  rankcheck::Samples training;
  rankcheck::Samples validation;
};

struct Parts {
  using Job = rankcheck::Job;
  using Session = rankcheck::Session;

  std::function<World(Session&)> world = [](Session& session) {
    return World(session.group(), session.devices());
  };
  std::function<Datasets(Session&, const World&)> data = [](Session& session, const World&) {
    return Datasets{.training = session.training_data(), .validation = session.validation_data()};
  };
  Factory<Sampler, const Job&, int> sampler = make<Sampler>;
  /// Used for streamed data only.
  Factory<Loader, const Job&, const World&, const rankcheck::Samples&> stream = make<StreamLoader>;
  Factory<Augmenter, const Job&, int> augmenter = make<Augmenter>;
  std::function<decltype(loss_weight)> weigh_loss = loss_weight;

  /// Used under `dp` only.
  Factory<Strategy, const rankcheck::Model&, const World&> data_parallel = make<DataParallel>;
  /// These two are used under `ddp` only, and there only if the optimizer is not sharded.
  Factory<Strategy, const rankcheck::Model&, const World&, std::unique_ptr<Reducer>> distributed =
      make<DistributedDataParallel>;
  Factory<Reducer, const rankcheck::NamedTensors&, const World&> reducer = make<Reducer>;
  /// Used if it is.
  Factory<Weights, rankcheck::Model&, Session&, const World&> sharded_weights =
      make<ShardedWeights>;
  Factory<StatisticsPool, const World&> statistics = make<StatisticsPool>;

  // Used only if the job splits the model.
  Factory<Weights, rankcheck::Model&, const Job&, const World&, const Mesh&> split_weights =
      make<SplitWeights>;
  Factory<TensorParallel, const Axis&> tensor_parallel = make<TensorParallel>;
  Factory<TensorParallel, const Axis&> sequence_parallel = make<SequenceParallel>;
  Factory<Vocabulary, const TensorParallel&> vocabulary = make<Vocabulary>;
  Factory<ContextParallel, const Axis&> context_parallel = make<ContextParallel>;
  Factory<Experts, const Axis&, const TensorParallel&> experts = make<Experts>;
  Factory<Recomputation, const Job&, const Mesh&> recomputation = make<Recomputation>;
  Factory<Pipeline, const Mesh&, const Stage&, LossScaler&> pipeline = make<Pipeline>;

  Factory<LossScaler, const Job&> scaler = make<LossScaler>;
  Factory<Optimizer, const Job&, const Weights&, std::unique_ptr<torch::optim::Optimizer>>
      optimizer = make<Optimizer>;
  Factory<Evaluator, const Job&, const World&> evaluator = make<Evaluator>;
  Factory<Logger, Session&, const World&> logger = make<Logger>;
  Factory<Checkpointer, const Job&, const World&> checkpointer = make<Checkpointer>;
  Factory<Preemption, const Job&, const World&> preemption = make<Preemption>;
};

}  // namespace reference
