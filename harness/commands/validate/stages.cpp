#include "harness/commands/validate/stages.h"

#include <algorithm>

#include "harness/commands/validate/checks.h"
#include "harness/commands/validate/plan.h"
#include "harness/support/interrupt.h"

namespace rankcheck::validate {
namespace {

constexpr const char* kBusyNote =
    "ranks had to wait for cores, so the bandwidths are too low, and a slow link may be hidden";

}  // namespace

TrainerCommand stage_server() {
  return {TrainerCommand::Kind::own_program, {"rankcheck-validator"}, TorchPart::validator};
}

Stages::Stages(Machines& machines, Settings settings, std::function<void()> tick)
    : machines_(machines), settings_(std::move(settings)), tick_(std::move(tick)) {
  hardware_.level = settings_.level;
  hardware_.backend = settings_.backend;
}

std::optional<std::string> Stages::obstacle(Stage stage) const {
  if (stage == Stage::inventory) return std::nullopt;
  for (const auto& [earlier, assessment] : assessments_) {
    if (assessment.has("dead-device")) return "a device is dead";
  }
  if (!has_all_devices_) return "not every rank has a device";
  for (const auto& [earlier, assessment] : assessments_) {
    // Its cases would all fail, or each wait for its timeout, and say nothing new.
    if (stage == Stage::training && (assessment.shows_corruption() || assessment.has("hang"))) {
      return "the ranks cannot exchange data";
    }
  }
  return std::nullopt;
}

Judgement Stages::run(Stage stage, const fs::path& folder) {
  Assessment& assessment = assessments_[stage];
  try {
    measure(stage, folder, assessment);
  } catch (const MachineLost&) {
    throw;
  } catch (const std::exception& error) {
    throw_if_interrupted();
    machines_.reset();
    assessment.gaps.emplace_back(error.what());
  }
  hardware_.suspects = gather_suspects(assessments_);
  for (const std::string& note : assessment.notes) {
    if (std::ranges::count(hardware_.notes, note) == 0) hardware_.notes.push_back(note);
  }
  return {.findings = assessment.findings,
          .judged = {Check::completion, Check::hardware},
          .gaps = assessment.gaps};
}

Records Stages::launch(const StageSpec& spec, const fs::path& folder, const char* name) {
  LaunchSpec launch;
  launch.job.backend = settings_.backend;
  launch.job.ranks = settings_.ranks;
  launch.case_folder = folder;
  launch.launch = name;
  launch.share_gpus = settings_.share_gpus;
  machines_.open(stage_server(), settings_.backend);
  return run_ranks(machines_, launch, spec, settings_.timeout, tick_);
}

void Stages::measure(Stage stage, const fs::path& folder, Assessment& assessment) {
  const double left_s = settings_.seconds - Seconds(Clock::now() - settings_.start).count();
  const StageSpec spec = make_spec(stage, hardware_, settings_.seconds, left_s);
  const Records records = launch(spec, folder, "main");
  if (stage == Stage::inventory) gather_inventory(hardware_, records);
  check_endings(hardware_, records, assessment);

  const Accepted* like = settings_.like && records.finished() ? &*settings_.like : nullptr;
  if (stage == Stage::inventory) {
    check_inventory(hardware_, records, settings_.expected_gpus, assessment);
    has_all_devices_ =
        records.finished() && std::ranges::none_of(records.ranks, [](const RankRecord& rank) {
          return rank.sighting && rank.sighting->absent;
        });
  } else if (stage == Stage::arithmetic) {
    gather_arithmetic(hardware_, records);
    check_arithmetic(hardware_, records.finished(), assessment);
    if (like != nullptr) compare_arithmetic(hardware_, *like, settings_.rankcheck, assessment);
  } else {
    if (stage == Stage::collectives) {
      gather_collectives(hardware_, records);
      check_collectives(hardware_, records, assessment);
    } else {
      gather_links(hardware_, records);
      if (records.finished()) retime_slow_links(spec, folder, assessment);
      check_links(hardware_, assessment);
    }
    if (records.busy()) assessment.notes.emplace_back(kBusyNote);
    if (like != nullptr) compare_bandwidth(stage, hardware_, *like, records.busy(), assessment);
  }
}

void Stages::retime_slow_links(const StageSpec& spec, const fs::path& folder,
                               Assessment& assessment) {
  const std::vector<Pair> pairs = pairs_that_seem_slow(hardware_);
  if (pairs.empty()) return;
  const Records records = launch(retime_alone(spec, pairs), folder, "alone");
  check_endings(hardware_, records, assessment);
  gather_links_alone(hardware_, records);
}

}  // namespace rankcheck::validate
