"""A sound in-house trainer on plain DDP that saves step_000004.pt, and its adapter.

It was written from docs/trainers.md without a look at the scenarios.
"""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from rankcheck.trainer import Supports

AUTOCAST_TYPES = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass
class Config:
    epochs: int
    batch_size: int
    seed: int = 0
    shuffle: bool = True
    workers: int = 0
    precision: str = "fp32"
    accumulation: int = 1
    max_grad_norm: float | None = None
    lr_factor: Callable[[int], float] = lambda update: 1.0
    output_dir: Path | None = None
    save_every: int = 0  # In steps. Zero saves after each epoch.
    keep_last: int = 2


def count_targets(batch):
    return int(batch["targets"].ne(-100).sum())


class Trainer:
    """Trains a model that maps a batch to (mean loss, logits), with one process for each device."""

    def __init__(self, model, make_optimizer, config, device, on_metric, on_save):
        self.config, self.device = config, device
        self.on_metric, self.on_save = on_metric, on_save
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
        torch.manual_seed(config.seed + self.rank)
        self.model = model.to(device)
        self.ddp = DistributedDataParallel(self.model)
        self.optimizer = make_optimizer(self.model.parameters())
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, config.lr_factor)
        self.scaler = torch.amp.GradScaler(device.type, enabled=config.precision == "fp16")
        self.step = self.epoch = self.batches_done = 0

    def fit(self, train_set, val_set=None):
        config = self.config
        sampler = DistributedSampler(train_set, shuffle=config.shuffle, seed=config.seed)
        while self.epoch < config.epochs:
            sampler.set_epoch(self.epoch)
            indices = list(sampler)[self.batches_done * config.batch_size :]
            batches = self._batches(train_set, indices)
            self.ddp.train()
            while window := list(islice(batches, config.accumulation)):
                self._train_step(window)
                self.step += 1
                self.batches_done += len(window)
                if config.output_dir and config.save_every and self.step % config.save_every == 0:
                    self.save()
            if val_set is not None:
                self.on_metric("val_loss", self.evaluate(val_set))
            self.epoch, self.batches_done = self.epoch + 1, 0
            if config.output_dir and not config.save_every:
                self.save()

    def _batches(self, dataset, indices):
        # With a generator of its own, the loader leaves the random state of dropout alone.
        generator = torch.Generator().manual_seed(self.config.seed + self.epoch)
        size, workers = self.config.batch_size, self.config.workers
        loader = DataLoader(
            dataset, size, sampler=indices, num_workers=workers, generator=generator
        )
        for batch in loader:
            yield {key: value.to(self.device) for key, value in batch.items()}

    def _loss(self, model, batch):
        dtype = AUTOCAST_TYPES[self.config.precision]
        with torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            loss, _ = model(batch)
        return loss.float()

    def _train_step(self, window):
        counts = [count_targets(batch) for batch in window]
        total = torch.tensor(sum(counts), device=self.device)
        dist.all_reduce(total)
        rank_loss = 0.0
        for batch, count in zip(window, counts, strict=True):
            with contextlib.nullcontext() if batch is window[-1] else self.ddp.no_sync():
                loss = self._loss(self.ddp, batch)
                # DDP divides the sum over the ranks by their number, which this undoes.
                self.scaler.scale(loss * (count * self.world_size / total)).backward()
            rank_loss += loss.detach() * (count / sum(counts))
        if self.config.max_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.config.max_grad_norm)
        scale = self.scaler.get_scale()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        # The scale falls only when the step overflowed and was skipped.
        if self.scaler.get_scale() >= scale:
            self.scheduler.step()
        self.optimizer.zero_grad()
        self.on_metric("loss", float(rank_loss))

    @torch.no_grad()
    def evaluate(self, dataset):
        # The shares are not padded and may differ in length, so this bypasses DDP.
        self.model.eval()
        sums = torch.zeros(2, dtype=torch.float64, device=self.device)
        for batch in self._batches(dataset, range(self.rank, len(dataset), self.world_size)):
            count = count_targets(batch)
            sums[0] += self._loss(self.model, batch).double() * count
            sums[1] += count
        dist.all_reduce(sums)
        return float(sums[0] / sums[1])

    def _parts(self):
        return {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "scaler")}

    def save(self):
        own = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            own["cuda"] = torch.cuda.get_rng_state(self.device)
        random_states = [None] * self.world_size
        dist.all_gather_object(random_states, own)
        path = self.config.output_dir / f"step_{self.step:06d}.pt"
        if self.rank == 0:
            state = {name: part.state_dict() for name, part in self._parts().items()}
            state.update(rng=random_states, position=(self.step, self.epoch, self.batches_done))
            temporary = path.with_suffix(".tmp")
            with temporary.open("wb") as file:
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
            for old in sorted(path.parent.glob("step_*.pt"))[: -self.config.keep_last]:
                old.unlink()
        dist.barrier()
        self.on_save(path)

    def load(self, path):
        state = torch.load(path, map_location="cpu")
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.step, self.epoch, self.batches_done = state["position"]
        torch.set_rng_state(state["rng"][self.rank]["cpu"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["rng"][self.rank]["cuda"], self.device)


def train(session):
    job = session.job
    config = Config(
        epochs=job.epochs,
        batch_size=job.data.batch_size,
        seed=job.seed,
        shuffle=job.data.shuffle,
        workers=job.data.loader_workers,
        precision=job.precision,
        accumulation=job.accumulation,
        max_grad_norm=job.clip_norm,
        lr_factor=job.learning_rate_factor,
        output_dir=session.checkpoint_folder if job.checkpoint else None,
        save_every=job.checkpoint.every_steps if job.checkpoint else 0,
    )
    callbacks = {"on_metric": session.report, "on_save": session.report_checkpoint}
    trainer = Trainer(session.model, session.make_optimizer, config, session.device, **callbacks)
    if session.resume_from:
        trainer.load(session.resume_from)
    trainer.fit(session.training_data, session.validation_data if job.validation else None)


SUPPORTS = Supports(
    strategies=("single", "ddp"),
    precisions=("fp32", "fp16", "bf16"),
    features=(
        "accumulation",
        "clipping",
        "schedule",
        "uneven-data",
        "validation",
        "checkpoints",
        "resume",
        "dropout",
        "short-batches",
        "ordered-data",
        "mid-epoch-checkpoints",
    ),
)
