// Usage: judge_as_script CASE_FOLDER...
// Puts the traces of catalog cases through the checks of `watch`. For each folder it prints a line
// with a Judgement for each launch. Those checks get only what the probe of a script would give
// them: digests in place of tensors, and no oracle.
#include <fmt/ranges.h>

#include <cmath>
#include <iostream>
#include <numeric>
#include <set>

#include "harness/checks/consistency/observation.h"
#include "harness/checks/reference/evidence.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

Digest digest_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes) | 1; }
Digest digest_of(const Ids& ids) { return digest_of(fmt::format("{}", ids)); }

bool is_finite(const TensorData& tensor) {
  return std::ranges::all_of(tensor.values(), [](double value) { return std::isfinite(value); });
}

bool is_zero(const TensorData& tensor) {
  return std::ranges::all_of(tensor.values(), [](double value) { return value == 0; });
}

/// Retells one rank's trace as a script's events. Its shards have been made whole, so its ranks
/// declare what DDP would: that all hold the same weights.
class Translation {
 public:
  Translation(const Launch& launch, int rank, const fs::path& folder)
      : launch_(launch), trace_(launch.traces[rank]) {
    events.emplace_back(watch::Start{.format = watch::kWatchTraceFormat, .copy = rank});
    events.emplace_back(watch::RankClaim{.rank = rank, .size = launch.processes()});
    // The trace has each kind of event in a list of its own. The file has their order.
    for (const std::string& line : split(read_file(RankFiles(folder, rank).events), '\n')) {
      add(Json::parse(line));
    }
    if (launch.outcome.ends[rank].ending == Ending::stopped && !trace_.finished) {
      events.emplace_back(watch::Stall{{.waiting = trace_.ends_in_collective}});
    }
  }

  std::vector<watch::Event> events;

 private:
  void add(const Json& event) {
    const auto type = event.at("event").get<std::string>();
    if (type == "step" && steps_ < std::ssize(trace_.steps)) {
      add_step(trace_.steps[steps_]);
      ++steps_;
    } else if (type == "collective") {
      Collective call = trace_.collectives.at(collectives_++);
      call.refused = false;  // That is the next event's news.
      events.emplace_back(std::move(call));
    } else if (type == "write") {
      events.emplace_back(FileAccess{.path = event.at("path"), .round = collectives_});
    } else if (type == "error") {
      events.emplace_back(
          watch::Error{{.communicating = trace_.ends_in_collective, .message = *trace_.error}});
    } else if (type == "connected" || type == "refused" || type == "finish") {
      events.push_back(watch::read_event(event));
    }
  }

  void add_optimizer(const Step& step) {
    std::vector<int> all(launch_.processes());
    std::iota(all.begin(), all.end(), 0);
    watch::Optimizer optimizer{.optimizer = "only", .has_spare_devices = true};
    for (const ParameterStep& each : step.parameters) {
      std::string state;
      for (const auto& [key, tensor] : each.state_before) state += tensor.bytes();
      optimizer.parameters.push_back({.name = each.name,
                                      .shape = each.before.shape,
                                      .dtype = each.before.dtype,
                                      .device = each.before.device,
                                      .state = digest_of(state),
                                      .replicas = all,
                                      .partners = all,
                                      .data_partners = all});
    }
    events.emplace_back(std::move(optimizer));
  }

  /// The probe sees a loader begin an epoch, and the samples until one of them comes again.
  void add_data(const Step& step) {
    const Job& job = launch_.job;
    if ((launch_.steps_before() + steps_) % job.steps_per_epoch() == 0) {
      events.emplace_back(
          watch::Epoch{.data = "training",
                       .shuffler = job.data.shuffle ? Source("the sampler") : std::nullopt,
                       .order = digest_of(step.ids())});
    }
    for (const Forward& batch : step.micro_batches) {
      for (const std::int64_t id : batch.ids) has_repeated_ |= !seen_.insert(id).second;
      if (has_repeated_ || launch_.steps_before() + steps_ >= job.steps_per_epoch()) return;
      events.emplace_back(watch::Samples{.rows = {batch.ids.begin(), batch.ids.end()}});
    }
  }

  void add_step(Step step) {
    std::ranges::sort(step.parameters, {}, &ParameterStep::name);
    if (steps_ == 0) add_optimizer(step);
    add_data(step);
    double loss = 0;
    for (const Forward& batch : step.micro_batches) loss += batch.loss;
    const int passes = static_cast<int>(step.micro_batches.size());
    watch::Step told{.optimizer = "only",
                     .step = steps_,
                     .skipped = step.skipped,
                     .rates = {step.learning_rate},
                     .scaler_scale = step.loss_scale,
                     .passes = passes,
                     .all_passes = passes_ += passes,
                     .loss = std::isfinite(loss) ? std::optional(loss) : std::nullopt,
                     .has_no_finite_loss = !std::isfinite(loss),
                     .batch = digest_of(step.ids())};
    for (int index = 0; const ParameterStep& each : step.parameters) {
      const std::optional<TensorData>& gradient = each.gradient;
      told.has_gradients |= gradient.has_value();
      told.gradients.push_back(gradient && !is_zero(*gradient) ? digest_of(gradient->bytes()) : 0);
      told.before.push_back(digest_of(each.before.bytes()));
      told.after.push_back(digest_of(each.after.bytes()));
      if (gradient && !is_finite(*gradient)) told.bad_gradients.push_back(index);
      if (is_finite(each.before) && !is_finite(each.after)) told.bad_weights.push_back(index);
      ++index;
    }
    events.emplace_back(std::move(told));
  }

  const Launch& launch_;
  const Trace& trace_;
  int steps_ = 0;
  int collectives_ = 0;
  int passes_ = 0;
  std::set<std::int64_t> seen_;
  bool has_repeated_ = false;
};

/// As `waitpid` would give it.
int status_of(const RankEnd& end) {
  if (end.ending == Ending::signalled) return end.code;
  return (end.ending == Ending::threw ? 1 : end.code) << 8;
}

Judgement judge_as_script(const Launch& launch, const fs::path& folder) {
  watch::Observation observation(launch.processes());
  for (int rank = 0; rank < launch.processes(); ++rank) {
    for (const watch::Event& event : Translation(launch, rank, folder).events) {
      observation.add(rank, event);
    }
  }
  for (const RankEnd& end : launch.outcome.ends) {
    if (end.ending == Ending::stopped) continue;
    observation.process_gone(end.rank);
    observation.copy_ended(end.rank, status_of(end), "");
  }
  return observation.judge(launch.outcome.timed_out_after_s ? Source("ran on") : std::nullopt, {});
}

/// A script's probe has no disruptions, so a launch that one has ended is left out.
Json judge_case(const fs::path& folder) {
  const Evidence evidence = read_evidence(folder, [](int count, const auto& task) {
    for (int index = 0; index < count; ++index) task(index);
  });
  Json judgements = Json::array();
  for (const Launch& launch : evidence.launches) {
    if (launch.kind == LaunchKind::disrupted) continue;
    judgements.push_back(
        judge_as_script(launch, launch_folder(folder, launch.kind, launch.number)));
  }
  return judgements;
}

}  // namespace
}  // namespace rankcheck

int main(int count, char** arguments) try {
  for (const char* folder : std::span(arguments, count).subspan(1)) {
    std::cout << rankcheck::to_text(rankcheck::judge_case(folder)) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
