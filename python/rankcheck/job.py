"""What a trainer is asked to do.

The fields are those of a scenario's [job] table, which docs/files.md describes, and of
`rankcheck::Job`.
"""

import math
from dataclasses import dataclass
from typing import Literal

Backend = Literal["gloo", "virtual", "nccl", "gloo-cuda"]
Strategy = Literal["single", "dp", "ddp"]
Precision = Literal["fp32", "fp16", "bf16", "fp16-weights", "bf16-weights"]


@dataclass(frozen=True)
class ModelSpec:
    architecture: Literal["mlp", "language", "transformer"]
    rare_branch: bool
    step_output: Literal["loss", "dictionary"]
    batch_norm: bool  # Its statistics are to be those of the global batch.
    freeze_step: int | None  # Once so many steps are done, the trainer freezes `model.input`.
    unused_parameter: bool = True  # The language model has a layer that no step uses.
    dropout: bool = False  # It draws from the default generator of its device.
    blocks: int = 2  # This and the next two are the Transformer's.
    experts: int = 0
    label_smoothing: float = 0


@dataclass(frozen=True)
class DataSpec:
    samples_per_rank: int
    extra_samples: int
    batch_size: int  # Per device and micro-batch.
    shuffle: bool
    compare_seeds: bool
    seed_globally: bool
    custom_sampler: bool
    loader_workers: int
    streamed: bool  # `Session.training_data` is this rank's alone, and the ranks' differ in length.
    augment: bool  # The trainer adds noise to the inputs: other noise for each micro-batch.


@dataclass(frozen=True)
class ShardingSpec:
    max_group_size: int


@dataclass(frozen=True)
class ParallelSpec:
    """`tensor * pipeline * context` ranks hold one replica of the model."""

    tensor: int = 1
    sequence: bool = False
    pipeline: int = 1  # Its micro-batches are those of `Job.accumulation`.
    context: int = 1
    expert: int = 1  # So many replicas share out the experts.
    recompute: bool = False


@dataclass(frozen=True)
class OptimizerSpec:
    algorithm: Literal["sgd", "adamw"]
    learning_rate: float
    weight_decay: float
    momentum: float
    beta1: float
    beta2: float
    epsilon: float


@dataclass(frozen=True)
class ScheduleSpec:
    decay: Literal["constant", "linear"]
    warmup_steps: int


@dataclass(frozen=True)
class LossScaleSpec:
    initial: float
    growth_interval: int


@dataclass(frozen=True)
class ValidationSpec:
    samples_per_rank: int
    extra_samples: int
    auc: bool
    drop_last: bool
    unordered_keys: bool
    mid_step: bool  # Also after the first micro-batch of each step.
    interim: bool  # Also computes the metrics after the first batches, and does not report those.


@dataclass(frozen=True)
class CheckpointSpec:
    every_steps: int  # 0 saves after each epoch's validation.
    name: str
    resume_step: int | None
    resume_ranks: Literal["same", "fewer", "more"]
    background: bool


@dataclass(frozen=True)
class Job:
    """The gradient of a step is that of the mean loss over all targets in its global batch."""

    backend: Backend
    strategy: Strategy
    precision: Precision
    ranks: int  # Processes under ddp, devices under dp.
    seed: int
    epochs: int
    accumulation: int
    clip_norm: float | None
    skip_non_finite: bool  # Even in a precision with no loss scale.
    model: ModelSpec
    data: DataSpec
    optimizer: OptimizerSpec
    schedule: ScheduleSpec
    loss_scale: LossScaleSpec
    sharding: ShardingSpec | None
    validation: ValidationSpec | None
    checkpoint: CheckpointSpec | None
    parallel: ParallelSpec | None = None  # A resumed launch may have another than the first had.

    @property
    def processes(self) -> int:
        return self.ranks if self.strategy == "ddp" else 1

    @property
    def data_ranks(self) -> int:
        """The number of replicas, each of which has samples of its own."""
        layout = self.parallel or ParallelSpec()
        return self.ranks // (layout.tensor * layout.pipeline * layout.context)

    @property
    def training_samples(self) -> int:
        return self.data.samples_per_rank * self.data_ranks + self.data.extra_samples

    @property
    def steps_per_epoch(self) -> int:
        samples_per_step = self.data.batch_size * self.data_ranks * self.accumulation
        # The longest stream sets the pace, as if every process had that many samples.
        lag = self.data.extra_samples * (self.processes - 1) if self.data.streamed else 0
        return math.ceil((self.training_samples + lag) / samples_per_step)

    @property
    def shard_group_size(self) -> int:
        """So many consecutive ranks hold one whole model. It divides `processes`."""
        limit = (self.sharding.max_group_size or self.processes) if self.sharding else 1
        return max(size for size in range(1, limit + 1) if self.processes % size == 0)

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def learning_rate_factor(self, update: int) -> float:
        """The schedule, as `LambdaLR` takes it. A skipped step is no update."""
        warmup = self.schedule.warmup_steps
        if update < warmup:
            return (update + 1) / (warmup + 1)
        if self.schedule.decay == "linear":
            return (self.total_steps - update) / (self.total_steps - warmup)
        return 1.0
