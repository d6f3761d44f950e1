#include "tests/core/checks/comparison/restarted.h"

#include "tests/core/checks/comparison/recorded.h"

namespace rankcheck::compare {
namespace {

constexpr int kUpdatesAfterCheckpoint = 4;

Restart sound_restart() {
  Restart rank{.updates_before = 10, .forecasts = {{"StepLR", {0.1, 0.1, 0.01}}}};
  for (int index = 0; index < kUpdatesAfterCheckpoint; ++index) {
    const Digest moving = 100 * (index + 1UL);
    rank.updates.push_back({.step = 10 + index,
                            .weights = {{"weight", moving}},
                            .buffers = {{"mean", moving}},
                            .options = {{"AdamW's weight_decay", 1, 0.01}},
                            .rates = {{"AdamW's learning rate", 1, 0.1}},
                            .loss_scale = {{"the loss scale", 1, 1024}},
                            .inputs = {{.name = "input 0", .digest = moving, .sketch = {1, 2}}},
                            .losses = {{"the loss", moving, 2}},
                            .gradients = {{"weight", moving}},
                            .generators = {{"torch's generator", moving}}});
    rank.sketches.tensors.push_back(
        {.name = "weight", .step = index, .values = {1, 2}, .gradient = Sketch{3, 4}});
  }
  rank.updates[0].optimizer_state = {{"weight's exp_avg", 1}};
  return rank;
}

}  // namespace

Restarted::Restarted() : uninterrupted(2, sound_restart()) {
  interrupted = resumed = nudged = uninterrupted;
  for (Restart& rank : interrupted) rank.updates.resize(1);
  for (Restart& rank : nudged) {
    for (int index = 0; index < kUpdatesAfterCheckpoint; ++index) {
      move_gradient(rank, index, 2e-7);
      move_weight(rank, index, 2e-7);
    }
  }
}

Judgement Restarted::judge() {
  const auto run_nudged = [&]() -> const Restarts& {
    has_run_nudged = true;
    return nudged;
  };
  return judge_resume({interrupted, resumed, uninterrupted, run_nudged}).findings.conclude();
}

void move_gradient(Restart& rank, int index, double share) {
  ++rank.updates.at(index).gradients[0].digest;
  scale(*rank.sketches.tensors.at(index).gradient, 1 + share);
}

void move_weight(Restart& rank, int index, double share) {
  ++rank.updates.at(index).weights[0].digest;
  scale(rank.sketches.tensors.at(index).values, 1 + share);
}

}  // namespace rankcheck::compare
