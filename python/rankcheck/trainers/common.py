"""What any user of these frameworks would write for themselves."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn import functional
from torch.utils.data import DataLoader, Sampler

from rankcheck.job import Job
from rankcheck.trainer import Session, Supports
from rankcheck.workload import PADDING_TARGET, Batch

# What every built-in trainer can express.
FEATURES = (
    "accumulation",
    "clipping",
    "schedule",
    "uneven-data",
    "validation",
    "auc",
    "unordered-keys",
    "checkpoints",
    "resume",
    "resized-resume",
    "freezing",
    "augmentation",
    "dropout",
    "unused-parameters",
    "short-batches",
    "ordered-data",
    "mid-epoch-checkpoints",
)
# What those add whose user has a hand in validating and saving.
HANDS_ON_FEATURES = ("checkpoint-names", "drop-last", "mid-step-validation", "interim-metrics")


def framework_supports(features: Iterable[str] = (), gpu_features: Iterable[str] = ()) -> Supports:
    """For a framework that picks the devices and sets up mixed precision itself."""
    return Supports(
        strategies=["single", "ddp"],
        precisions=["fp32", "bf16"],
        gpu_precisions=["fp16"],
        features=[*FEATURES, *features],
        gpu_features=["batch-norm", *gpu_features],  # SyncBatchNorm refuses the CPU.
    )


class EpochSampler(Sampler[int]):
    """The job's custom sampler: it knows nothing of ranks, and must be told the epoch."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.session.training_data)

    def __iter__(self) -> Iterator[int]:
        self.session.report("sampler_epoch", self.epoch)
        generator = torch.Generator().manual_seed(self.session.job.seed + self.epoch)
        return iter(torch.randperm(len(self), generator=generator).tolist())


def training_loader(session: Session) -> DataLoader[Batch]:
    """As for one device. The framework shards it."""
    data = session.job.data
    order: dict[str, Any] = (
        {"sampler": EpochSampler(session)} if data.custom_sampler else {"shuffle": data.shuffle}
    )
    return DataLoader(
        session.training_data, data.batch_size, num_workers=data.loader_workers, **order
    )


def validation_loader(session: Session) -> DataLoader[Batch]:
    job = session.job
    drop_last = bool(job.validation and job.validation.drop_last)
    return DataLoader(session.validation_data, job.data.batch_size, drop_last=drop_last)


def augmented(job: Job, batch: Batch) -> Batch:
    """It draws from the global generator, which a framework seeds and may save."""
    if not job.data.augment:
        return batch
    inputs = batch["inputs"]
    noise = torch.randn(inputs.shape).to(inputs.device)
    return batch | {"inputs": inputs + 0.1 * noise}


def make_optimizer(session: Session, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    """For a replicated model. If the job shards, each rank updates its part of the parameters."""
    job = session.job
    if not job.sharding:
        return session.make_optimizer(parameters)
    is_hybrid = job.shard_group_size < job.processes
    group = dist.new_subgroups(job.shard_group_size)[0] if is_hybrid else None
    make_local: Any = session.make_optimizer  # It stands in for a class and its arguments.
    return ZeroRedundancyOptimizer(parameters, make_local, process_group=group)


def with_global_statistics(session: Session) -> Any:
    """The session's model, whose BatchNorm layer, if it has one, now spans the ranks."""
    convert: Any = torch.nn.SyncBatchNorm.convert_sync_batchnorm
    return convert(session.model)


def leaves_parameters_unused(job: Job) -> bool:
    """DDP must be told. To it, a layer that is frozen after the wrapping is an unused one."""
    model = job.model
    has_unused = model.architecture == "language" and (model.unused_parameter or model.rare_branch)
    return has_unused or model.freeze_step is not None


def autocast_under_fsdp(accelerator: Any, model: Any) -> None:
    """Under FSDP, Accelerate would cast the weights instead, which is another precision."""
    if plugin := getattr(accelerator.state, "fsdp_plugin", None):
        plugin.mixed_precision_policy = MixedPrecisionPolicy()
        model.forward = accelerator.autocast()(model.forward)


def allow_rare_branch(job: Job, sharded: Any) -> None:
    """FSDP must be told if the ranks use different parameters. In torch 2.11 it cannot be."""
    ranks_differ = job.model.rare_branch and job.processes > 1
    if ranks_differ and hasattr(sharded, "set_reduce_scatter_unused_params"):
        sharded.set_reduce_scatter_unused_params(True)


def freeze_if_due(session: Session, steps_done: int) -> None:
    freeze_step = session.job.model.freeze_step
    if freeze_step is not None and steps_done >= freeze_step:
        session.model.get_submodule("input").requires_grad_(False)


def must_skip(job: Job, model: torch.nn.Module) -> bool:
    """For a precision in which no scaler looks. Reduced gradients give all ranks one answer."""
    if not job.skip_non_finite or job.precision.startswith("fp16"):
        return False
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return not torch.nn.utils.get_total_norm(gradients).isfinite()


def count_targets(batch: Batch) -> int:
    return int(batch["targets"].ne(PADDING_TARGET).sum())


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(
        logits.float().flatten(0, -2), targets.flatten(), reduction="sum"
    )


def scores_of(logits: Tensor) -> Tensor:
    return logits[:, 1].float() - logits[:, 0].float()


def compute_metrics(job: Job, logits: Tensor, targets: Tensor) -> dict[str, float]:
    """The job's validation metrics, from the outputs for the whole set."""
    metrics = {"val_loss": summed_loss(logits, targets) / targets.ne(PADDING_TARGET).sum()}
    if job.validation and job.validation.auc:
        scores = scores_of(logits)
        gaps = scores[targets == 1, None] - scores[targets == 0]
        metrics["val_auc"] = (gaps.sign().mean() + 1) / 2
    if job.validation and job.validation.unordered_keys:
        metrics["val_score"] = scores_of(logits).mean()
    return {name: float(value) for name, value in metrics.items()}


def due_checkpoint(job: Job, steps_done: int, val_loss: float) -> str | None:
    """The name of the checkpoint that is due after so many steps, if one is."""
    if not job.checkpoint or steps_done % (job.checkpoint.every_steps or job.steps_per_epoch):
        return None
    epoch = (steps_done - 1) // job.steps_per_epoch
    return job.checkpoint.name.format(step=steps_done, epoch=epoch, val_loss=f"{val_loss:.4f}")


def scaler_options(job: Job) -> dict[str, Any]:
    spec = job.loss_scale
    return {"init_scale": spec.initial, "growth_interval": spec.growth_interval}
