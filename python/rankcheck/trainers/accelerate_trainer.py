"""A loop under Hugging Face Accelerate, after its guides to accumulation and checkpoints."""

import math
from contextlib import nullcontext
from typing import Any

import accelerate
import torch
from accelerate.utils import (
    DistributedDataParallelKwargs,
    GradScalerKwargs,
    send_to_device,
    set_seed,
)
from torch.optim.lr_scheduler import LambdaLR

from rankcheck.trainer import Session
from rankcheck.trainers import common
from rankcheck.workload import Batch

SUPPORTS = common.framework_supports(
    features=[*common.HANDS_ON_FEATURES, "custom-sampler", "skip-non-finite"],
    gpu_features=["sharding", "streamed-data"],
)


class Progress:
    """What `save_state` leaves to its user."""

    def __init__(self) -> None:
        self.steps_done = 0
        self.val_loss = math.nan

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def make_accelerator(session: Session) -> Any:
    job = session.job
    options = {}
    # Only the seedable sampler can give an epoch's order again after a resume.
    if job.checkpoint and hasattr(accelerate.utils, "DataLoaderConfiguration"):
        has_common_seed = job.data.seed_globally and not job.data.augment
        seed = {} if has_common_seed else {"data_seed": job.seed}
        options["dataloader_config"] = accelerate.utils.DataLoaderConfiguration(
            use_seedable_sampler=True, **seed
        )
    if job.sharding and job.strategy == "ddp":
        options["fsdp_plugin"] = accelerate.FullyShardedDataParallelPlugin(
            fsdp_version=2, state_dict_type="SHARDED_STATE_DICT"
        )
    has_unused = common.leaves_parameters_unused(job)
    return accelerate.Accelerator(
        cpu=session.device.type == "cpu",
        mixed_precision="no" if job.precision == "fp32" else job.precision,
        gradient_accumulation_steps=job.accumulation,
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=has_unused),
            GradScalerKwargs(**common.scaler_options(job)),
        ],
        **options,
    )


class Run:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.job = job = session.job
        self.accelerator = accelerator = make_accelerator(session)
        if job.data.seed_globally:
            set_seed(job.seed % 2**31, device_specific=job.data.augment)
        model = common.with_global_statistics(session)
        common.autocast_under_fsdp(accelerator, model)
        optimizer = session.make_optimizer(model.parameters())
        # A prepared scheduler advances once for each process at every update.
        scheduler = LambdaLR(
            optimizer, lambda tick: job.learning_rate_factor(tick // job.processes)
        )
        self.model, self.optimizer, self.scheduler = accelerator.prepare(
            model, optimizer, scheduler
        )
        common.allow_rare_branch(job, self.model)
        loader = common.training_loader(session)
        # A stream is this rank's own already, and a prepared loader would shard it again.
        self.loader: Any = loader if job.data.streamed else accelerator.prepare(loader)
        self.validation_loader = accelerator.prepare(common.validation_loader(session))
        self.progress = Progress()
        accelerator.register_for_checkpointing(self.progress)

    def train(self) -> None:
        job, accelerator = self.job, self.accelerator
        if self.session.resume_from:
            accelerator.load_state(str(self.session.resume_from))
        else:
            self.validate()
        for epoch in range(self.progress.steps_done // job.steps_per_epoch, job.epochs):
            if self.session.resume_from and hasattr(self.loader, "set_epoch"):
                self.loader.set_epoch(epoch)
            joins = job.data.streamed and job.processes > 1
            with accelerator.join_uneven_inputs([self.model], False) if joins else nullcontext():
                self.finish_epoch()
            self.validate()
            self.save_if_due()

    def finish_epoch(self) -> None:
        job, accelerator, progress = self.job, self.accelerator, self.progress
        done = progress.steps_done % job.steps_per_epoch * job.accumulation
        batches = accelerator.skip_first_batches(self.loader, done) if done else self.loader
        for index, batch in enumerate(batches):
            common.freeze_if_due(self.session, progress.steps_done)
            with accelerator.accumulate(self.model):
                self.take_in(common.augmented(job, batch))
            if accelerator.sync_gradients:
                progress.steps_done += 1
                if progress.steps_done % job.steps_per_epoch:
                    self.save_if_due()
            elif job.validation and job.validation.mid_step and index % job.accumulation == 0:
                self.validate()

    def take_in(self, batch: Batch) -> None:
        job, accelerator = self.job, self.accelerator
        loss = self.model(send_to_device(batch, accelerator.device)).loss
        self.session.report("loss", loss)
        accelerator.backward(loss)
        if accelerator.sync_gradients and job.clip_norm is not None:
            accelerator.clip_grad_norm_(self.model.parameters(), job.clip_norm)
        if accelerator.sync_gradients and common.must_skip(job, self.model):
            self.session.report_skip(self.optimizer)
        else:
            self.optimizer.step()
            self.scheduler.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def validate(self) -> None:
        if not self.job.validation:
            return
        self.model.eval()
        outputs = []
        for batch in self.validation_loader:
            logits = self.model(batch).logits
            outputs.append(self.accelerator.gather_for_metrics((logits, batch["targets"])))
            if self.job.validation.interim and len(outputs) == 1:
                self.accelerator.print("So far:", common.compute_metrics(self.job, *outputs[0]))
        self.model.train()
        logits, targets = (torch.cat(column) for column in zip(*outputs, strict=True))
        metrics = common.compute_metrics(self.job, logits, targets)
        for name, value in metrics.items():
            self.session.report(name, value)
        self.progress.val_loss = metrics["val_loss"]

    def save_if_due(self) -> None:
        if name := common.due_checkpoint(self.job, **self.progress.state_dict()):
            self.accelerator.save_state(str(self.session.checkpoint_folder / name))
            self.accelerator.wait_for_everyone()  # Each rank has written a part.
            self.session.report_checkpoint(self.session.checkpoint_folder / name)


def train(session: Session) -> None:
    Run(session).train()
