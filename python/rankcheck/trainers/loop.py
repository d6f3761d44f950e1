"""The training loop of the three plain PyTorch trainers, each of which overrides a part of it."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, DistributedSampler

from rankcheck.trainer import Session
from rankcheck.trainers import common
from rankcheck.workload import Batch, Samples

FEATURES = (*common.FEATURES, *common.HANDS_ON_FEATURES, "streamed-data", "skip-non-finite")

# The logits and the targets of validation samples, by their ids.
Rows = dict[int, tuple[Tensor, Tensor]]


def staging_path(path: Path) -> Path:
    """Where a checkpoint is written, so that a restart never finds a part of one at `path`."""
    return path.with_name(f".{path.name}.partial")


class Loop:
    def __init__(self, session: Session, model: Any) -> None:
        """`model` is the session's, on its device and wrapped."""
        self.session = session
        self.job = job = session.job
        self.model = model
        self.optimizer = self.make_optimizer()
        self.scheduler = LambdaLR(self.optimizer, job.learning_rate_factor)
        self.scaler = GradScaler(
            session.device.type,
            enabled=job.precision.startswith("fp16"),
            **common.scaler_options(job),
        )
        self.steps_done = 0
        self.val_loss = math.nan

    def make_optimizer(self) -> torch.optim.Optimizer:
        return self.session.make_optimizer(self.model.parameters())

    def run(self) -> None:
        job, session = self.job, self.session
        if job.data.seed_globally:
            torch.manual_seed(job.seed)
        if session.resume_from:
            self.load(session.resume_from)
        else:
            self.validate()
        sampler = DistributedSampler[int](
            session.training_data, shuffle=job.data.shuffle, seed=job.seed
        )
        loader = self.loader(session.training_data, None if job.data.streamed else sampler)
        for epoch in range(self.steps_done // job.steps_per_epoch, job.epochs):
            sampler.set_epoch(epoch)
            batches = list(loader)
            for step in range(self.steps_done % job.steps_per_epoch, job.steps_per_epoch):
                self.step(batches[step * job.accumulation : (step + 1) * job.accumulation])
                if step == job.steps_per_epoch - 1:
                    self.validate()
                if name := common.due_checkpoint(job, self.steps_done, self.val_loss):
                    session.report_checkpoint(self.save(name))

    def loader(self, data: Samples, sampler: DistributedSampler[int] | None) -> DataLoader[Batch]:
        batch_size = self.job.data.batch_size * len(self.session.devices)
        return DataLoader(
            data, batch_size, sampler=sampler, num_workers=self.job.data.loader_workers
        )

    def logits(self, batch: Batch) -> Tensor:
        device, precision = self.session.device, self.job.precision
        dtype = torch.float16 if precision == "fp16" else torch.bfloat16
        with torch.autocast(device.type, dtype, enabled=precision in ("fp16", "bf16")):
            output = self.model({key: value.to(device) for key, value in batch.items()})
        logits: Tensor = output.logits
        return logits

    def accumulating(self, *, is_last: bool) -> AbstractContextManager[object]:
        """Surrounds the forward and the backward pass of each micro-batch."""
        return nullcontext()

    def step(self, batches: list[Batch]) -> None:
        common.freeze_if_due(self.session, self.steps_done)
        loss = self.compute_gradients(batches)
        self.update()
        self.steps_done += 1
        dist.all_reduce(loss)
        self.session.report("loss", loss)

    def compute_gradients(self, batches: list[Batch]) -> Tensor:
        """Returns this rank's part of the mean loss over all the targets of the step."""
        job, device = self.job, self.session.device
        targets = torch.tensor(sum(map(common.count_targets, batches)), device=device)
        dist.all_reduce(targets)
        # Seeded by its place in the run, a step's randomness needs no state in a checkpoint.
        place = self.steps_done * job.processes + self.session.rank
        if job.data.augment or job.model.dropout:
            torch.manual_seed(hash((job.seed, place)) % 2**32)
        total = torch.zeros((), device=device)
        passes = job.accumulation if job.data.streamed else len(batches)
        for index in range(passes):
            with self.accumulating(is_last=index == passes - 1):
                if index < len(batches):
                    loss = self.summed_loss(common.augmented(job, batches[index])) / targets
                else:
                    loss = self.idle_loss()
                # The ranks' gradients get averaged, and here they are to add up.
                torch.autograd.backward(self.scaler.scale(loss * job.processes))
            total += loss.detach()
            if index == 0 and job.validation and job.validation.mid_step:
                self.validate()
        return total

    def summed_loss(self, batch: Batch) -> Tensor:
        self.model.train()
        return common.summed_loss(self.logits(batch), batch["targets"].to(self.session.device))

    def idle_loss(self) -> Tensor:
        """A zero, whose passes keep a rank in the collectives after its stream has run dry."""
        self.model.eval()
        return 0 * self.logits(self.session.training_data[:1]).float().sum()

    def update(self) -> None:
        job, scaler = self.job, self.scaler
        if job.clip_norm is not None:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), job.clip_norm)
        if common.must_skip(job, self.model):
            self.session.report_skip(self.optimizer)
        else:
            scale = scaler.get_scale()
            scaler.step(self.optimizer)
            scaler.update()
            if scaler.get_scale() >= scale:  # Only an overflow lowers it.
                self.scheduler.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def validate(self) -> None:
        if not (spec := self.job.validation):
            return
        data = self.session.validation_data
        count = len(data)
        if spec.drop_last:
            count -= count % (self.job.data.batch_size * self.job.ranks)
        data = Samples(**data[:count])
        self.model.eval()
        rows: Rows = {}
        for index, batch in enumerate(self.loader(data, DistributedSampler(data, shuffle=False))):
            outputs = zip(self.logits(batch).cpu(), batch["targets"], strict=True)
            rows.update(zip(batch["ids"].tolist(), outputs, strict=True))
            if spec.interim and index == 0:
                print("So far:", self.pooled_metrics(rows))
        metrics = self.pooled_metrics(rows)
        for name, value in metrics.items():
            self.session.report(name, value)
        self.val_loss = metrics["val_loss"]

    def pooled_metrics(self, own: Rows) -> dict[str, float]:
        shards: list[Any] = [None] * self.job.processes
        dist.all_gather_object(shards, own)
        by_id = {key: row for shard in shards for key, row in shard.items()}  # Drops the padding.
        logits, targets = map(torch.stack, zip(*by_id.values(), strict=True))
        return common.compute_metrics(self.job, logits, targets)

    def progress(self) -> dict[str, Any]:
        """All the state but the model's and the optimizer's."""
        return {
            "scheduler": self.scheduler.state_dict(),
            "scaler": self.scaler.state_dict(),
            "steps_done": self.steps_done,
            "val_loss": self.val_loss,
        }

    def restore(self, progress: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(progress["scheduler"])
        self.scaler.load_state_dict(progress["scaler"])
        self.steps_done = progress["steps_done"]
        self.val_loss = progress["val_loss"]

    def save(self, name: str) -> Path:
        path = self.session.checkpoint_folder / f"{name}.pt"
        if self.session.rank == 0:
            state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            with staging_path(path).open("wb") as file:
                torch.save(state | self.progress(), file)
                file.flush()
                os.fsync(file.fileno())
            staging_path(path).replace(path)
        return path

    def load(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu")
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.restore(state)
