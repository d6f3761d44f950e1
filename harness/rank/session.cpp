#include "harness/rank/session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "harness/rank/probe/model.h"
#include "harness/rank/setup.h"
#include "harness/rank/workload/samples.h"

namespace rankcheck {

RankSession::RankSession(const ForkedRank& rank, std::vector<at::Device> devices, Probe& probe)
    : rank_(rank),
      seat_(seat_of(rank)),
      devices_(std::move(devices)),
      probe_(probe),
      steps_(probe),
      inputs_(read_inputs(inputs_file(rank.spec.case_folder))),
      model_(make_observed_model(rank.spec.job, inputs_, probe)),
      group_(connect_group(rank.spec.job.backend, seat_, connect_store(rank),
                           transport_timeout(rank))) {
  probe_.record("connected");
}

c10::intrusive_ptr<c10d::ProcessGroup> RankSession::make_group(const std::vector<int>& ranks) {
  const auto is_in_world = [&](int rank) { return rank >= 0 && rank < seat_.processes; };
  const auto own = std::ranges::find(ranks, seat_.rank);
  TORCH_CHECK(own != ranks.end() && std::ranges::all_of(ranks, is_in_world) &&
                  std::set(ranks.begin(), ranks.end()).size() == ranks.size(),
              "make_group needs distinct ranks below ", seat_.processes, ", and this rank, ",
              seat_.rank, ", among them");
  Seat seat = seat_;
  seat.rank = static_cast<int>(own - ranks.begin());
  seat.processes = static_cast<int>(ranks.size());
  const std::string name = fmt::format("{}#{}", fmt::join(ranks, ","), groups_made_[ranks]++);
  probe_.record("group", {{"name", name}, {"members", ranks}});
  auto group = connect_group(job().backend, seat,
                             c10::make_intrusive<c10d::PrefixStore>(name, group_->getStore()),
                             transport_timeout(rank_));
  group->setGroupName(name);
  return group;
}

Samples RankSession::training_data() const {
  const IdRange ids = training_ids(job(), seat_.rank);
  return samples_of(inputs_, ids.first, ids.count);
}

Samples RankSession::validation_data() const {
  return samples_of(inputs_, job().training_samples(), job().validation_samples());
}

std::unique_ptr<torch::optim::Optimizer> RankSession::make_optimizer(
    const NamedTensors& parameters) {
  return steps_.make_optimizer(job().optimizer, parameters);
}

std::unique_ptr<torch::optim::Optimizer> RankSession::make_sharded_optimizer(
    const std::vector<Shard>& shards) {
  return steps_.make_optimizer(job().optimizer, shards);
}

fs::path RankSession::checkpoint_folder() const { return checkpoints_folder(rank_.folder()); }

std::optional<fs::path> RankSession::resume_from() const {
  if (!rank_.spec.resume_from) return std::nullopt;
  return fs::path(rank_.spec.case_folder) / *rank_.spec.resume_from;
}

void RankSession::report(std::string_view name, const at::Tensor& value) {
  probe_.record_claim(name, value);
}

void RankSession::report_forward(const Samples& batch, const ModelOutput& output,
                                 const at::Tensor& weight) {
  probe_.record_forward(batch, weight, output, /*training=*/true, Json::object());
}

void RankSession::report_checkpoint(const fs::path& path) { probe_.record_checkpoint(path); }

void RankSession::report_loss_scale(double scale, bool overflowed) {
  steps_.record_loss_scale(scale, overflowed);
}

}  // namespace rankcheck
