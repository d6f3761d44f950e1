#include "harness/commands/validate/validate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rankcheck/version.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>

#include "harness/catalog/catalog.h"
#include "harness/commands/rerun.h"
#include "harness/commands/run/execute.h"
#include "harness/commands/validate/plan.h"
#include "harness/commands/validate/stages.h"
#include "harness/commands/validate/text.h"
#include "harness/results/results_file.h"
#include "harness/results/text.h"
#include "harness/results/verdict.h"
#include "harness/support/interrupt.h"
#include "harness/support/layout.h"
#include "harness/support/user_files.h"

namespace rankcheck::validate {
namespace {

/// In the order of the results. Arithmetic runs after training, for all the time that is left.
constexpr std::array kHardwareStages = {Stage::inventory, Stage::collectives, Stage::links,
                                        Stage::arithmetic};

constexpr int kMostDefaultCpuRanks = 8;

/// What is left to say once the results are written.
struct Summary {
  Hardware hardware;
  std::map<Stage, std::string> skipped;
};

/// As with a driver that is too old, or a CPU-only torch.
bool has_unusable_gpus() {
  std::error_code unknown;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::set<std::string_view> none = {"", "-1", "NoDevFiles"};  // The last is Slurm's.
  return (visible == nullptr || !none.contains(visible)) && fs::exists("/dev/nvidiactl", unknown);
}

std::vector<TrainerCommand> servers() {
  return {stage_server(), choose_trainer(kReferenceTrainer, /*with_faults=*/false).command};
}

class Validation {
 public:
  Validation(Collector& collector, ValidateOptions options, std::optional<Accepted> like,
             Summary& summary)
      : collector_(collector), options_(std::move(options)), summary_(summary) {
    settings_ = {.level = *options_.level,
                 .timeout = options_.timeout,
                 .share_gpus = options_.share_gpus,
                 .expected_gpus = options_.expected_gpus,
                 .like = std::move(like),
                 .rankcheck = kVersion};
    machines_ =
        options_.cluster ? options_.cluster : std::make_shared<LocalMachine>(options_.timeout);
  }

  void run() {
    require_parts_of(servers());
    choose_devices();
    plan();
    stages_.emplace(*machines_, settings_, [this] { collector_.tick(); });
    for (const Stage stage : {Stage::inventory, Stage::collectives, Stage::links}) run_stage(stage);
    train();
    run_stage(Stage::arithmetic);
  }

 private:
  Greeting greet(Backend backend) {
    collector_.console().show_status(fmt::format("Looking for devices on {}...", name_of(backend)));
    return machines_->open(stage_server(), backend);
  }

  /// One host with GPUs is enough for nccl, so that a host which has lost its own is found out.
  void choose_devices() {
    const std::set<Backend>& named = options_.axes.backends;
    settings_.backend = named.empty() ? Backend::nccl : *named.begin();
    greeting_ = greet(settings_.backend);
    if (named.empty() && greeting_.absent && !greeting_.present_somewhere) {
      collector_.console().say(
          fmt::format("No GPU: this validates CPUs and the network over gloo, and no more.\n"
                      "  ({})",
                      *greeting_.absent));
      if (has_unusable_gpus()) {
        collector_.add_shortfall(
            "this machine has NVIDIA's driver, and no GPU was validated; `--backend gloo` asks for "
            "the CPUs alone");
      }
      settings_.backend = Backend::gloo;
      greeting_ = greet(settings_.backend);
    } else if (settings_.backend == Backend::gloo) {
      collector_.console().say("This validates CPUs and the network over gloo, and no GPU.");
    } else if (settings_.backend == Backend::virtual_gpus) {
      collector_.console().say("This validates virtual GPUs, which says nothing of real ones.");
    }
    settings_.ranks = greeting_.gpus ? std::max(*greeting_.gpus, 1)
                                     : std::clamp(collector_.cores(), 2, kMostDefaultCpuRanks);
    if (!options_.axes.ranks.empty()) settings_.ranks = *options_.axes.ranks.begin();
    settings_.seconds = options_.duration_s.value_or(
        level_seconds(settings_.level, settings_.backend == Backend::nccl));
    options_.axes.backends = {settings_.backend};
    options_.axes.ranks = {settings_.ranks};
    // One process cannot have the GPUs of several hosts.
    if (options_.cluster) options_.axes.strategies = {Strategy::ddp};
  }

  [[nodiscard]] std::optional<std::string> why_left_out(Stage stage) const {
    if (stage == Stage::inventory) return std::nullopt;
    if (!options_.stages.empty() && !options_.stages.contains(stage)) return "left out by --stage";
    if (settings_.ranks == 1 && (stage == Stage::collectives || stage == Stage::links)) {
      return "there is only one rank";
    }
    return std::nullopt;
  }

  void plan() {
    std::set<Stage> due;
    for (const Stage stage : kHardwareStages) {
      planned_.push_back(plan_stage(stage));
      if (planned_.back().verdict != Verdict::skip) due.insert(stage);
    }
    // A GPU that is missing is for the inventory to report, which a refusal here would prevent.
    const int gpus =
        greeting_.gpus.value_or(settings_.backend == Backend::gloo ? 0 : settings_.ranks);
    if (settings_.like && gpus >= options_.expected_gpus.value_or(0)) {
      require_comparable(*settings_.like, settings_.backend, settings_.ranks, due);
    } else {
      settings_.like.reset();
    }
    if (why_left_out(Stage::training)) {
      planned_.push_back(plan_stage(Stage::training));
    } else {
      scenarios_ = select_scenarios(training_scenarios(settings_.level), catalog_folder());
      cases_ = cross(scenarios_, options_.axes, choose_trainer(kReferenceTrainer, false));
      training_.emplace(collector_, options_, cases_);
      std::ranges::copy(training_->plan().results, std::back_inserter(planned_));
    }
    const BackendFacts facts{greeting_.absent, greeting_.gpus, greeting_.facts};
    collector_.begin(planned_, {{std::string(name_of(settings_.backend)), facts}},
                     training_ ? training_->jobs() : 1);
  }

  CaseResult plan_stage(Stage stage) {
    CaseResult result;
    result.scenario = name_of(stage);
    result.trainer = kHardwareTrainer;
    result.backend = settings_.backend;
    result.ranks = settings_.ranks;
    result.id =
        fmt::format("{}.{}.{}.{}", result.scenario, result.trainer, result.backend, result.ranks);
    result.rerun = rerun_of(stage);
    if (const std::optional<std::string> reason = why_left_out(stage)) {
      skip(stage, result, *reason);
    } else if (greeting_.facts.contains("device_kind")) {
      result.device_kind = greeting_.facts.at("device_kind");
    }
    return result;
  }

  /// A stage that --stage names must run, or there is no verdict.
  void skip(Stage stage, CaseResult& result, const std::string& reason) {
    result.verdict = Verdict::skip;
    result.reason = summary_.skipped[stage] = reason;
    if (options_.stages.contains(stage)) {
      collector_.add_shortfall(fmt::format("{} did not run: {}", name_of(stage), reason));
    }
  }

  [[nodiscard]] std::string rerun_of(Stage stage) const {
    std::vector<std::string> words = {"validate"};
    add_option(words, "--stage", name_of(stage));
    // With no GPU and --expect-gpus, the default backend is what brings the finding.
    if (settings_.backend != Backend::gloo || !options_.expected_gpus) {
      add_option(words, "--backend", settings_.backend);
    }
    add_option(words, "--ranks", settings_.ranks);
    if (settings_.level != Level::quick) add_option(words, "--level", name_of(settings_.level));
    if (options_.duration_s) add_option(words, "--duration", *options_.duration_s);
    if (options_.expected_gpus) add_option(words, "--expect-gpus", *options_.expected_gpus);
    if (options_.like) add_option(words, "--like", fs::absolute(*options_.like).string());
    if (options_.share_gpus) words.emplace_back("--share-gpus");
    return rerun_command(std::move(words), options_);
  }

  /// Records the cases from `first` to before `last` as skipped, if the stage cannot run.
  bool skip_if_blocked(Stage stage, std::size_t first, std::size_t last) {
    const std::optional<std::string> obstacle = stages_->obstacle(stage);
    if (!obstacle) return false;
    summary_.skipped[stage] = *obstacle;
    for (std::size_t index = first; index < last; ++index) {
      CaseResult result = planned_[index];
      if (std::exchange(result.verdict, Verdict::skip) == Verdict::skip) continue;
      result.reason = obstacle;
      collector_.record(index, std::move(result), {});
    }
    return true;
  }

  void run_stage(Stage stage) {
    throw_if_interrupted();
    const std::size_t index = std::ranges::find(kHardwareStages, stage) - kHardwareStages.begin();
    if (why_left_out(stage) || skip_if_blocked(stage, index, index + 1)) return;
    collector_.started(index);
    const Clock::time_point start = Clock::now();
    const fs::path folder = scratch_.path() / name_of(stage);
    CaseResult result = planned_[index];
    decide_verdict(result, stages_->run(stage, folder));
    result.seconds = Seconds(Clock::now() - start).count();
    result.shared_gpus = stages_->hardware().shared_gpus;
    if (stage == Stage::links && result.shared_gpus && result.verdict == Verdict::pass) {
      skip(stage, result, "ranks that share GPUs talk over sockets");
    }
    // What a soak has found by the time that it is interrupted still stands.
    if (result.verdict != Verdict::fail) throw_if_interrupted();
    summary_.hardware = stages_->hardware();
    collector_.set_hardware(summary_.hardware);
    collector_.record(index, std::move(result), folder);
    std::string figures = describe_stage(stage, summary_.hardware);
    if (figures.ends_with('\n')) figures.pop_back();
    collector_.console().say(figures);
    throw_if_interrupted();
  }

  void train() {
    const std::size_t first = kHardwareStages.size();
    if (!training_ || skip_if_blocked(Stage::training, first, planned_.size())) return;
    const Plan& plan = training_->plan();
    if (plan.batches.empty()) {
      summary_.skipped[Stage::training] = plan.results.front().reason.value_or("");
      collector_.add_shortfall("training did not run: " + summary_.skipped[Stage::training]);
    }
    training_->run(first);
    training_.reset();  // Its servers and judges have no more to do.
  }

  Collector& collector_;
  ValidateOptions options_;  ///< With the backend and the ranks, once they are chosen.
  Summary& summary_;
  Settings settings_;
  TemporaryFolder scratch_;
  std::shared_ptr<Machines> machines_;
  Greeting greeting_;
  std::vector<CaseResult> planned_;
  std::vector<Scenario> scenarios_;
  std::vector<Case> cases_;
  std::optional<Execution> training_;
  std::optional<Stages> stages_;
};

std::optional<Accepted> read_like(const ValidateOptions& options) {
  if (!options.like) return std::nullopt;
  Accepted accepted = read_accepted(*options.like);
  if (is_same_file(accepted.file, options.out / kResultsFile)) {
    throw UsageError(fmt::format("--like: this run would replace {}; give it another --out",
                                 accepted.file.string()));
  }
  return accepted;
}

const char* headline(Conclusion conclusion) {
  if (conclusion == Conclusion::no_verdict) return "NO VERDICT";
  return conclusion == Conclusion::passed ? "ACCEPTED" : "REJECTED";
}

void settle_options(ValidateOptions& options) {
  options.level = options.level.value_or(options.duration_s ? Level::soak : Level::quick);
  if (options.level == Level::soak && !options.duration_s) {
    throw UsageError("--level soak needs a --duration, such as 30m or 8h");
  }
  if (options.level != Level::soak && options.duration_s) {
    throw UsageError("--duration is for --level soak; the other levels have their own");
  }
  if (options.expected_gpus && options.axes.backends.contains(Backend::gloo)) {
    throw UsageError("--expect-gpus: --backend gloo looks at no GPU");
  }
  if (options.like && options.share_gpus) {
    throw UsageError("--like: with --share-gpus, the times mean nothing");
  }
}

Conclusion run_validation(ValidateOptions& options) {
  settle_options(options);
  const std::optional<Accepted> like = read_like(options);
  Summary summary;
  const Conclusion conclusion = Collector::collect(
      "validate", options, "",
      [&](Collector& collector) { Validation(collector, options, like, summary).run(); });
  if (conclusion == Conclusion::failed && summary.hardware.suspects.empty()) {
    summary.hardware.notes.emplace_back(
        "the failures above point to no single device, link or host");
  }
  if (!summary.hardware.devices.empty()) {
    std::cout << printable(fmt::format("\n{}: {}, at the {} level\n{}", headline(conclusion),
                                       describe_subject(summary.hardware), name_of(*options.level),
                                       describe_outcome(summary.hardware, summary.skipped)));
  }
  return conclusion;
}

}  // namespace

int validate_hardware(ValidateOptions options) {
  return run_across_ranks(options, servers, [&] { return run_validation(options); });
}

}  // namespace rankcheck::validate
