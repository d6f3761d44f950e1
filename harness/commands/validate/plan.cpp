#include "harness/commands/validate/plan.h"

#include <algorithm>

namespace rankcheck::validate {
namespace {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kMiB = kKiB * kKiB;

// Of the whole time. Training takes what it needs, and arithmetic all that is then left.
constexpr double kCollectivesShare = 0.15;
constexpr double kLinksShare = 0.1;
constexpr double kLeastArithmeticShare = 0.2;

std::vector<std::int64_t> ladder(std::int64_t first, std::int64_t last, std::int64_t factor) {
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = first; size <= last; size *= factor) sizes.push_back(size);
  return sizes;
}

/// The sizes that are timed are the same at every level, or a part of them, so that `--like` can
/// compare any two.
StageSpec sizes_for(const Hardware& hardware) {
  const bool gpus = hardware.has_real_gpus();
  StageSpec spec;
  spec.dtypes = {"float32", "float16", "bfloat16", "int64", "uint8"};
  spec.counts = {0, 1, 1021};
  spec.timed_bytes = ladder(4 * kKiB, kMiB, 16);
  spec.most_calls = 2;
  if (gpus || hardware.level != Level::quick) {
    spec.dtypes.insert(spec.dtypes.end(), {"float64", "int32", "int8"});
    spec.counts = {0, 1, 3, 1021, 65'537, 262'147};
    spec.timed_bytes = ladder(kKiB, gpus ? 256 * kMiB : 16 * kMiB, 4);
    spec.most_calls = 20;
  }
  // Three elements more, so that a copy does not end on a round address.
  spec.link_bytes = (gpus ? 64 * kMiB : kMiB) + 12;
  spec.copies = 3;
  // On a CPU a product must be short enough to fit between two turns of the scheduler.
  spec.matrix_size = gpus ? 4096 : 128;
  spec.model_width = gpus ? 256 : 32;
  spec.products = gpus ? 8 : 1;
  return spec;
}

}  // namespace

std::vector<Round> rounds_of_pairs(int ranks) {
  // The circle method: one seat is fixed and the others rotate. An odd number leaves it empty.
  const int circle = ranks % 2 == 0 ? ranks - 1 : ranks;
  std::vector<Round> rounds(ranks > 1 ? circle : 0);
  for (int turn = 0; turn < std::ssize(rounds); ++turn) {
    if (circle < ranks) rounds[turn].emplace_back(turn, circle);
    for (int step = 1; step <= circle / 2; ++step) {
      rounds[turn].emplace_back(
          std::minmax({(turn + step) % circle, (turn + circle - step) % circle}));
    }
  }
  return rounds;
}

double level_seconds(Level level, bool real_gpus) {
  if (level != Level::quick) return 600;
  return real_gpus ? 60 : 0;
}

StageSpec make_spec(Stage stage, const Hardware& hardware, double total_s, double left_s) {
  StageSpec spec = sizes_for(hardware);
  spec.stage = stage;
  if (stage == Stage::collectives) {
    spec.seconds = kCollectivesShare * total_s;
  } else if (stage == Stage::links) {
    spec.rounds = rounds_of_pairs(hardware.ranks());
    spec.sweeps = 2;
    spec.seconds = kLinksShare * total_s;
  } else if (stage == Stage::arithmetic) {
    spec.sweeps = 5;
    spec.seconds = std::max(left_s, kLeastArithmeticShare * total_s);
  }
  return spec;
}

StageSpec retime_alone(StageSpec links, const std::vector<Pair>& pairs) {
  links.rounds.clear();
  for (const Pair& pair : pairs) links.rounds.push_back({pair});
  links.sweeps = 4;
  links.seconds = 0;
  return links;
}

std::vector<std::string> training_scenarios(Level level) {
  if (level != Level::quick) return {};
  // Between them: every model, three precisions, reduced metrics and a sharded optimizer. The last
  // two spread experts and pipeline stages over all ranks, for all-to-all and point-to-point
  // traffic.
  return {"fp16-gradient-buckets", "cpu-metric-all-reduce", "sharded-overflow",
          "expert-gradient-scale", "pipeline-deadlock"};
}

}  // namespace rankcheck::validate
