// Everything that a run needs to continue as if it had never stopped.
#pragma once

#include <rankcheck/workload.h>

#include <optional>
#include <vector>

#include "reference_trainer/loss_scaler.h"
#include "reference_trainer/optimizer.h"

namespace reference {

struct Progress {
  /// Steps done, skipped ones too. It is also the position in the data: see sampler.h.
  int steps = 0;
  /// The latest, for the names of checkpoints that fall due before the next validation.
  std::optional<double> val_loss;
};

struct Snapshot {
  Progress progress;
  rankcheck::NamedTensors weights;  ///< The buffers, and the masters: a half model lacks low bits.
  Optimizer::State optimizer;
  LossScaler::State scaler;
};

/// The bytes of a file that Python's `torch.load` opens, on any machine, as this dictionary:
///
///     {"format": 1, "steps": int, "val_loss": float | None,
///      "model": {name: Tensor}, "optimizer": {name: {"exp_avg": Tensor, ...}},
///      "schedule": {"updates": int}, "scaler": {"scale": float, "clean_steps": int}}
std::vector<char> serialize(const Snapshot& snapshot);

/// The tensors are on the CPU.
Snapshot deserialize(const std::vector<char>& bytes);

}  // namespace reference
