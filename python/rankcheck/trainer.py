"""How a Python trainer plugs in: a file with `train(session)`, and optionally `SUPPORTS`.

docs/trainers.md is the guide.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rankcheck._probe import library
from rankcheck._probe.tensors import local
from rankcheck._probe.values import steps, trace
from rankcheck.job import Job, Precision, Strategy
from rankcheck.workload import Batch, Model, ModelOutput, Samples


@dataclass(frozen=True, kw_only=True)
class Supports:
    """A case that needs anything that is not listed is skipped, with the reason."""

    strategies: Sequence[Strategy] = ("ddp",)
    precisions: Sequence[Precision] = ("fp32",)
    gpu_precisions: Sequence[Precision] = ()  # Further ones, which it lacks on the CPU.
    features: Sequence[str] = ()
    gpu_features: Sequence[str] = ()  # Likewise.
    device_types: Sequence[str] = ("cpu", "cuda")  # The virtual GPUs are "cuda" too.


@dataclass(frozen=True, kw_only=True)
class Session:
    """One rank's part in one launch of a job. The default process group is up already."""

    job: Job
    rank: int
    # One device, or under dp one per replica (all of them the CPU on gloo).
    devices: tuple[torch.device, ...]
    model: Model
    training_data: Samples  # The same on every rank, unless the job streams it.
    validation_data: Samples  # Empty unless the job validates.
    # An existing, empty folder. Checkpoints go in it, at any depth, and nothing else does.
    checkpoint_folder: Path
    resume_from: Path | None  # The checkpoint to continue from, if this launch resumes.

    @property
    def device(self) -> torch.device:
        """The current device, and the one on which the weights belong."""
        return self.devices[0]

    def make_optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        """The job's optimizer. One that the trainer makes itself is observed just as well."""
        spec = self.job.optimizer
        if spec.algorithm == "sgd":
            return torch.optim.SGD(
                parameters, spec.learning_rate, spec.momentum, weight_decay=spec.weight_decay
            )
        return torch.optim.AdamW(
            parameters,
            spec.learning_rate,
            betas=(spec.beta1, spec.beta2),
            eps=spec.epsilon,
            weight_decay=spec.weight_decay,
        )

    def report(self, name: str, value: torch.Tensor | float) -> None:
        """Claims a value, which the checks then verify. One rank may report, or all.

        They know "loss" at each step, and "val_loss", "val_auc" and "val_score" after a validation.
        A custom sampler reports "sampler_epoch", the epoch that it was told, as it draws an order.
        A loss scaler that is no GradScaler reports "loss_scale" before each step.
        """
        if not isinstance(value, torch.Tensor):
            value = torch.tensor(value, dtype=torch.float64, device="cpu")
        trace.record("claim", name=name, value=trace.capture(value))

    def report_forward(self, batch: Batch, output: ModelOutput, weight: torch.Tensor) -> None:
        """For a trainer that splits the model, and so never calls it whole.

        Each rank that has the loss calls this for each micro-batch, before the step. `output` has
        the whole micro-batch's mean loss, and this rank's logits. `weight` is any that was used.
        """
        trace.record_forward(batch, weight, local(output.loss), output.logits, training=True)

    def report_skip(self, optimizer: torch.optim.Optimizer) -> None:
        """Call it on every rank in place of a skipped step. A GradScaler's are seen anyway."""
        steps.hooks.skip(optimizer)

    def report_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Claims that the current state is saved at `path`, a file or a folder."""
        library.call("record_checkpoint", os.fsencode(path))
