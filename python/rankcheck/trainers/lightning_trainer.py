"""Lightning's Trainer, from the lightning or the pytorch-lightning distribution."""

import os
import sys
import tempfile
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.optim.lr_scheduler import LambdaLR

from rankcheck.job import Job
from rankcheck.trainer import Session
from rankcheck.trainers import common
from rankcheck.workload import Batch


def import_lightning() -> Any:
    """The distribution that comes first on the path, so that PYTHONPATH picks the release."""
    modules = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    for folder in sys.path:
        for package, module in modules.items():
            # A folder that merely has the name gets a spec with no origin.
            if (spec := PathFinder.find_spec(package, [folder])) and spec.origin:
                return import_module(module)
    # An editable installation is in no folder of the path.
    return import_module(
        modules["pytorch_lightning" if find_spec("pytorch_lightning") else "lightning"]
    )


if TYPE_CHECKING:
    import lightning.pytorch as pl
else:
    pl = import_lightning()
torchmetrics = import_module("torchmetrics")  # It comes with Lightning.

SUPPORTS = common.framework_supports(
    features=[
        *common.HANDS_ON_FEATURES,
        "custom-sampler",
        "sharding",
        "hybrid-sharding",
        "background-checkpoints",
    ]
)


class Module(pl.LightningModule):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.job = session.job
        self.model = session.model
        self.auc = torchmetrics.classification.BinaryAUROC()
        self.running_loss = torchmetrics.MeanMetric()

    def configure_optimizers(self) -> Any:
        optimizer = common.make_optimizer(self.session, self.parameters())
        scheduler = LambdaLR(optimizer, self.job.learning_rate_factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        common.freeze_if_due(self.session, self.global_step)

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        loss = self.model(common.augmented(self.job, batch)).loss
        self.log("loss", loss, batch_size=len(batch["ids"]))
        return {"loss": loss} if self.job.model.step_output == "dictionary" else loss

    def on_before_backward(self, loss: torch.Tensor) -> None:
        self.session.report("loss", self.trainer.callback_metrics["loss"])

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        assert self.job.validation
        loss, logits = self.model(batch)
        metrics = [("val_loss", loss)]
        if self.job.validation.interim:  # A logged tensor cannot be read before the epoch's end.
            self.running_loss.update(loss, common.count_targets(batch))
            metrics = [("val_loss", self.running_loss)]
            if batch_idx == 0:
                self.print("So far:", self.running_loss.compute())
        if self.job.validation.unordered_keys:
            metrics.append(("val_score", common.scores_of(logits).mean()))
        for name, value in reversed(metrics) if self.global_rank % 2 else metrics:
            self.log(name, value, sync_dist=True, batch_size=common.count_targets(batch))
        if self.job.validation.auc:
            self.auc.update(common.scores_of(logits).sigmoid(), batch["targets"])
            self.log("val_auc", self.auc, batch_size=len(batch["ids"]))

    def on_validation_end(self) -> None:
        for name, value in self.trainer.callback_metrics.items():
            if name.startswith("val_"):
                self.session.report(name, value)


class Trainer(pl.Trainer):
    def save_checkpoint(self, filepath: str, *args: Any, **kwargs: Any) -> None:
        super().save_checkpoint(filepath, *args, **kwargs)
        self.lightning_module.session.report_checkpoint(filepath)


def validates_mid_step(job: Job) -> bool:
    return bool(job.validation and job.validation.mid_step)


def checkpoint_callbacks(session: Session) -> list[Any]:
    if not (spec := session.job.checkpoint):
        return []
    callback = pl.callbacks.ModelCheckpoint(
        session.checkpoint_folder,
        spec.name.replace("{val_loss}", "{val_loss:.4f}"),
        auto_insert_metric_name=False,
        every_n_train_steps=spec.every_steps or None,
        save_on_train_epoch_end=validates_mid_step(session.job) or None,
        save_top_k=-1,
    )
    return [callback]


def plugin_options(job: Job) -> dict[str, Any]:
    in_background = job.checkpoint and job.checkpoint.background
    plugins: list[Any] = [pl.plugins.AsyncCheckpointIO()] if in_background else []
    if job.precision != "fp16":
        precision = "bf16-mixed" if job.precision == "bf16" else "32-true"
        return {"plugins": plugins, "precision": precision}
    mixed = getattr(pl.plugins, "MixedPrecision", None) or pl.plugins.MixedPrecisionPlugin
    scaler = GradScaler("cuda", **common.scaler_options(job))
    return {"plugins": [*plugins, mixed("16-mixed", "cuda", scaler)]}


def strategy_options(session: Session) -> dict[str, Any]:
    job = session.job
    if job.strategy == "single":
        return {"devices": 1}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    shares_gpus = session.device.type == "cuda" and devices > torch.cuda.device_count()
    strategy = pl.strategies.DDPStrategy(
        parallel_devices=[session.device] * devices if shares_gpus else None,
        find_unused_parameters=common.leaves_parameters_unused(job),
    )
    return {
        "strategy": strategy,
        "devices": "auto" if shares_gpus else devices,
        "num_nodes": job.processes // devices,
    }


def train(session: Session) -> None:
    job = session.job
    if job.data.seed_globally:
        pl.seed_everything(job.seed % 2**32)
    # A save is staged in this folder, and is atomic only if that is on the checkpoints' disk.
    # Workers would put their sockets there too, whose paths have to be short.
    if not job.data.loader_workers:
        tempfile.tempdir = str(session.checkpoint_folder)
    trainer = Trainer(
        accelerator=session.device.type,
        **strategy_options(session),
        **plugin_options(job),
        max_epochs=job.epochs,
        accumulate_grad_batches=job.accumulation,
        gradient_clip_val=job.clip_norm,
        sync_batchnorm=job.model.batch_norm,
        num_sanity_val_steps=-1,
        val_check_interval=1 if validates_mid_step(job) else 1.0,  # A batch, or a whole epoch.
        limit_val_batches=1.0 if job.validation else 0,
        callbacks=checkpoint_callbacks(session),
        enable_checkpointing=job.checkpoint is not None,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(
        Module(session),
        common.training_loader(session),
        common.validation_loader(session) if job.validation else None,
        ckpt_path=session.resume_from,
    )
