// What a C++ trainer gets in a forked rank.
#pragma once

#include <rankcheck/trainer.h>

#include <map>

#include "harness/backends/backend.h"
#include "harness/job/inputs.h"
#include "harness/launch/fork_server.h"
#include "harness/rank/probe/optimizer.h"

namespace rankcheck {

class RankSession final : public Session {
 public:
  /// Returns once all ranks of the launch have connected.
  RankSession(const ForkedRank& rank, std::vector<at::Device> devices, Probe& probe);

  [[nodiscard]] const Seat& seat() const { return seat_; }

  [[nodiscard]] const Job& job() const override { return rank_.spec.job; }
  [[nodiscard]] c10::intrusive_ptr<c10d::ProcessGroup> group() const override { return group_; }
  c10::intrusive_ptr<c10d::ProcessGroup> make_group(const std::vector<int>& ranks) override;
  [[nodiscard]] const std::vector<at::Device>& devices() const override { return devices_; }
  [[nodiscard]] std::shared_ptr<Model> model() const override { return model_; }
  [[nodiscard]] Samples training_data() const override;
  [[nodiscard]] Samples validation_data() const override;
  std::unique_ptr<torch::optim::Optimizer> make_optimizer(const NamedTensors& parameters) override;
  std::unique_ptr<torch::optim::Optimizer> make_sharded_optimizer(
      const std::vector<Shard>& shards) override;
  [[nodiscard]] fs::path checkpoint_folder() const override;
  [[nodiscard]] std::optional<fs::path> resume_from() const override;
  void report(std::string_view name, const at::Tensor& value) override;
  void report_forward(const Samples& batch, const ModelOutput& output,
                      const at::Tensor& weight) override;
  void report_checkpoint(const fs::path& path) override;
  void report_loss_scale(double scale, bool overflowed) override;

 private:
  const ForkedRank& rank_;
  Seat seat_;
  std::vector<at::Device> devices_;
  Probe& probe_;
  StepRecorder steps_;
  Inputs inputs_;
  std::shared_ptr<Model> model_;
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::map<std::vector<int>, int> groups_made_;  ///< How many, by their ranks.
};

}  // namespace rankcheck
