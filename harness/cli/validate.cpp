#include <fmt/format.h>

#include "harness/cli/across_ranks.h"
#include "harness/cli/commands.h"
#include "harness/cli/trainers.h"
#include "harness/cli/validate_flow.h"
#include "harness/commands/validate/stages.h"
#include "harness/job/limits.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

using validate::Level;
using validate::Stage;

constexpr const char* kValidateFooter =
    "Examples:\n"
    "  rankcheck validate --expect-gpus 8\n"
    "  rankcheck validate --level standard --like accepted/results.json\n"
    "  srun rankcheck validate --level soak --duration 8h\n\n";

/// "90", "90s", "30m" or "8h"
double parse_duration(const std::string& text) {
  constexpr double kWeekSeconds = 7 * 24 * 3600;
  const double unit = text.ends_with('h') ? 3600 : text.ends_with('m') ? 60 : 1;
  const bool has_unit = unit > 1 || text.ends_with('s');
  const auto number = parse_number<double>(text.substr(0, text.size() - (has_unit ? 1 : 0)));
  if (number && *number > 0 && *number * unit <= kWeekSeconds) return *number * unit;
  throw UsageError(
      fmt::format("expected a time of up to a week, such as 90s, 30m or 8h, found '{}'", text));
}

class ValidateCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Accept or reject hardware: name the device, link or host that is bad";
    arguments.value(
        "--level", "LEVEL",
        "quick (the default; about a minute on GPUs), standard (ten times that) or soak",
        [&](const std::string& text) { level_ = parse_name<Level>(text); });
    arguments.value("--duration", "TIME", "How long a soak lasts, such as 90s, 30m or 8h",
                    [&](const std::string& text) { options_.duration_s = parse_duration(text); });
    arguments.value("--expect-gpus", "N", "Fail a host that has fewer GPUs",
                    [&](const std::string& text) {
                      options_.expected_gpus = static_cast<int>(parse_integer(text, 1, kMaxRanks));
                    });
    Argument& like =
        arguments.value("--like", "PATH",
                        "Compare bandwidth and arithmetic with an accepted machine's results.json",
                        [&](const std::string& text) { options_.like = text; });
    like.in_config = Argument::InConfig::path;
    arguments.list(
        "--stage", "Only these of collectives, links, arithmetic and training, and the inventory",
        [&](const std::string& item) { options_.stages.insert(parse_name<Stage>(item)); });
    arguments.value(
        "--backend", "NAME", "nccl, gloo or virtual (default: nccl, or gloo if there is no GPU)",
        [&](const std::string& text) { shared_.axes.backends = {parse_backend(text)}; });
    arguments.value(
        "--ranks", "N",
        "Devices to validate (default: the launcher's ranks, all GPUs, or 2 to 8 cores)",
        [&](const std::string& text) {
          shared_.axes.ranks = {static_cast<int>(parse_integer(text, 1, kMaxRanks))};
        });
    arguments.flag("--share-gpus", "Let ranks share real GPUs where there are too few",
                   shared_.share_gpus);
    declare_flow_options(arguments, shared_, /*with_repeat=*/false);
    arguments.at("--timeout").help = fmt::format(
        "For a stage to make no progress, and for each launch of a training case (default: {})",
        shared_.timeout.count());
    arguments.footer = kValidateFooter + describe_exit_statuses("accepted", "rejected");
  }

  int run(const Invocation& /*invocation*/) override {
    const auto servers = [] {
      return std::vector{validate::stage_server(),
                         choose_trainer(kReferenceTrainer, /*with_faults=*/false).command};
    };
    return run_across_ranks(shared_, servers, [&](const SharedOptions& fitted) {
      settle_options();
      return run_validation(options_, fitted);
    });
  }

 private:
  /// Gloo cannot send or receive a CUDA tensor.
  static Backend parse_backend(const std::string& text) {
    const std::optional<Backend> backend = from_name<Backend>(text);
    if (backend && backend != Backend::gloo_cuda) return *backend;
    throw UsageError(unknown_name("value", text, name_list("nccl", "gloo", "virtual")));
  }

  void settle_options() {
    options_.level = level_.value_or(options_.duration_s ? Level::soak : Level::quick);
    if (options_.level == Level::soak && !options_.duration_s) {
      throw UsageError("--level soak needs a --duration, such as 30m or 8h");
    }
    if (options_.level != Level::soak && options_.duration_s) {
      throw UsageError("--duration is for --level soak; the other levels have their own");
    }
    if (options_.expected_gpus && shared_.axes.backends.contains(Backend::gloo)) {
      throw UsageError("--expect-gpus: --backend gloo looks at no GPU");
    }
    if (options_.like && shared_.share_gpus) {
      throw UsageError("--like: with --share-gpus, the times mean nothing");
    }
  }

  SharedOptions shared_;
  ValidateOptions options_;
  std::optional<Level> level_;
};

}  // namespace

std::unique_ptr<Command> make_validate_command() { return std::make_unique<ValidateCommand>(); }

}  // namespace rankcheck
