// How a C++ trainer plugs in: `main` hands a training function to `serve`.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/version.h>
#include <rankcheck/workload.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

namespace rankcheck {

/// The part of a parameter that this rank optimizes. It may be empty.
struct Shard {
  std::string name;   ///< The parameter's.
  at::Tensor values;  ///< In float32, with as many dimensions as `whole`.
  /// The parameter's shape or, for a shard of its elements in one row, just their number.
  std::vector<std::int64_t> whole;
  std::vector<std::int64_t> offsets;  ///< Where `values` begins in each dimension of `whole`.
  std::vector<int> holders;           ///< The ranks whose shards make one whole, this one too.
};

/// One rank's part in one launch of a job.
class Session {
 public:
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  [[nodiscard]] virtual const Job& job() const = 0;

  /// Connected, and never null: under `single` and `dp` it has one member.
  [[nodiscard]] virtual c10::intrusive_ptr<c10d::ProcessGroup> group() const = 0;

  /// A group of these ranks, in this order. Each of them calls it, and no other rank.
  virtual c10::intrusive_ptr<c10d::ProcessGroup> make_group(const std::vector<int>& ranks) = 0;

  /// One device, or under `dp` one per replica (all of them the CPU on `gloo`). The first is the
  /// current device, and the one on which the weights belong.
  [[nodiscard]] virtual const std::vector<at::Device>& devices() const = 0;

  [[nodiscard]] virtual std::shared_ptr<Model> model() const = 0;

  /// On the CPU, the same on every rank, except that streamed training data is this rank's
  /// stream. The validation set is empty unless the job validates.
  [[nodiscard]] virtual Samples training_data() const = 0;
  [[nodiscard]] virtual Samples validation_data() const = 0;

  /// LibTorch's SGD or AdamW as the job describes it, with its steps observed. `parameters` are
  /// the model's, or their fp32 masters under the same names.
  virtual std::unique_ptr<torch::optim::Optimizer> make_optimizer(
      const NamedTensors& parameters) = 0;

  /// The same over shards. The checks put the ranks' shards together, and judge the whole.
  virtual std::unique_ptr<torch::optim::Optimizer> make_sharded_optimizer(
      const std::vector<Shard>& shards) = 0;

  /// An existing, empty folder. Checkpoints go in it, at any depth, and nothing else does.
  [[nodiscard]] virtual std::filesystem::path checkpoint_folder() const = 0;

  /// The checkpoint to continue from, if this launch resumes.
  [[nodiscard]] virtual std::optional<std::filesystem::path> resume_from() const = 0;

  /// Claims a value, which the checks then verify: "loss" after each step; "val_loss",
  /// "val_auc" and "val_score" after each validation; "sampler_epoch" as a custom sampler draws an
  /// order. One rank may report, or all.
  virtual void report(std::string_view name, const at::Tensor& value) = 0;

  /// A trainer that splits the model computes with its weights, and never calls it. So each rank
  /// that has the loss calls this for each micro-batch, before the step. `output` has the whole
  /// micro-batch's mean loss, and this rank's logits. `weight` is any that was used.
  virtual void report_forward(const Samples& batch, const ModelOutput& output,
                              const at::Tensor& weight) = 0;

  /// Claims that the current state is saved at `path`, a file or a folder.
  virtual void report_checkpoint(const std::filesystem::path& path) = 0;

  /// A trainer that scales its loss calls this on every rank once per step, just before
  /// `Optimizer::step` or, if the gradients overflowed, in place of it. One that skips a step and
  /// has no loss scale reports a scale of 1.
  virtual void report_loss_scale(double scale, bool overflowed) = 0;
};

struct Trainer {
  std::string name;
  std::function<void(Session&)> train;

  /// A case that needs anything that is not listed is skipped, with the reason.
  std::vector<Strategy> strategies = {Strategy::ddp};
  std::vector<Precision> precisions = {Precision::fp32};
  std::vector<Feature> features = {};
};

namespace detail {

/// Refuses headers of another `version` before it reads `trainer`, whose layout may differ. So this
/// signature never changes.
int serve(const char* version, int argc, char** argv, const Trainer& trainer);

}  // namespace detail

/// Serves `rankcheck run --trainer`: forks a fresh process for each rank of each case, and calls
/// `trainer.train` in it. Returns the exit status for `main`. Call it first: a process that has
/// run a backward pass or used CUDA cannot fork working ranks.
inline int serve(int argc, char** argv, const Trainer& trainer) {
  return detail::serve(kVersion, argc, argv, trainer);
}

}  // namespace rankcheck
