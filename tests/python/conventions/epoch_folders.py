"""A sound in-house trainer that sums its own gradients and saves epoch-001/, and its adapter.

It was written from docs/trainers.md without a look at the scenarios.
"""

import json
import math
import random
from collections import defaultdict
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.utils.data import default_collate

from rankcheck.trainer import Supports


class Trainer:
    """Data-parallel training without DDP. The model maps a batch to (mean loss, logits)."""

    def __init__(self, model, make_optimizer, config, device):
        self.model, self.config, self.device = model.to(device), config, device
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        self.callbacks = defaultdict(list)
        self.epoch = self.updates = 0
        torch.manual_seed(config.seed * 1000 + self.rank)
        for tensor in self.model.state_dict().values():
            dist.broadcast(tensor, src=0)
        self.params = [p for p in self.model.parameters() if p.requires_grad]
        # Biases and the scales of norms are vectors, and get no weight decay.
        decayed = {"params": [p for p in self.params if p.ndim > 1]}
        exempt = {"params": [p for p in self.params if p.ndim <= 1], "weight_decay": 0.0}
        self.optimizer = make_optimizer([group for group in (decayed, exempt) if group["params"]])

    def on(self, event, callback):
        self.callbacks[event].append(callback)

    def emit(self, event, value):
        for callback in self.callbacks[event]:
            callback(value)

    def run(self, train_data, eval_data=None):
        config = self.config
        if eval_data is not None and self.epoch == 0:
            self.evaluate(eval_data)
        while self.epoch < config.epochs:
            self.model.train()
            batches = self.deal(len(train_data))
            starts = range(0, len(batches), config.micro_batches)
            for start in starts:
                self.set_learning_rate(total=len(starts) * config.epochs)
                self.update(train_data, batches[start : start + config.micro_batches])
            self.epoch += 1
            if config.run_dir is not None:
                self.save()
            if eval_data is not None:
                self.evaluate(eval_data)

    def deal(self, length):
        """This rank's slice of each full global batch of the epoch. The remainder is dropped."""
        order = list(range(length))
        random.Random(f"{self.config.seed}/{self.epoch}").shuffle(order)
        size = self.config.batch_size
        stride = size * self.world
        starts = range(self.rank * size, length // stride * stride, stride)
        return [order[start : start + size] for start in starts]

    def set_learning_rate(self, total):
        """The rate rises from zero, and then stays or falls to zero."""
        warmup, factor = self.config.warmup, 1.0
        if self.updates < warmup:
            factor = self.updates / warmup
        elif self.config.linear_decay:
            factor = (total - self.updates) / max(1, total - warmup)
        for group in self.optimizer.param_groups:
            group["lr"] = self.config.lr * factor

    def summed_loss(self, data, indices):
        """The sum of the losses of these samples' targets, and the number of targets."""
        rows = default_collate([data[index] for index in indices])
        batch = {key: value.to(self.device) for key, value in rows.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.config.bf16):
            loss, _ = self.model(batch)
        targets = batch["targets"].ne(-100).sum().float()
        return torch.stack([loss.float() * targets, targets])

    def update(self, data, micro_batches):
        sums = torch.zeros(2, device=self.device)
        for indices in micro_batches:
            pair = self.summed_loss(data, indices)
            pair[0].backward()
            sums += pair.detach()
        dist.all_reduce(sums)
        loss, targets = sums.tolist()
        self.reduce_gradients(targets)
        # All ranks have the same gradients now, so they agree on whether to skip.
        norm = torch.nn.utils.get_total_norm([p.grad for p in self.params if p.grad is not None])
        if self.config.skip_bad_steps and not math.isfinite(norm.item()):
            self.emit("skip", self.optimizer)
        else:
            if self.config.clip is not None:
                torch.nn.utils.clip_grads_with_norm_(self.params, self.config.clip, norm)
            self.optimizer.step()
            self.updates += 1
            self.log("train/loss", loss / targets)
        self.optimizer.zero_grad()

    def reduce_gradients(self, targets):
        """Averages over all targets. A parameter that no rank used is left without a gradient."""
        users = torch.tensor([int(p.grad is not None) for p in self.params], device=self.device)
        dist.all_reduce(users)
        used = [p for p, count in zip(self.params, users.tolist(), strict=True) if count]
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in used]
        flat = torch.cat([grad.flatten() for grad in grads])
        dist.all_reduce(flat)
        for p, piece in zip(used, flat.split([p.numel() for p in used]), strict=True):
            p.grad = piece.view_as(p) / targets

    @torch.no_grad()
    def evaluate(self, data):
        self.model.eval()
        first, end = (len(data) * rank // self.world for rank in (self.rank, self.rank + 1))
        sums = torch.zeros(2, dtype=torch.float64, device=self.device)
        for start in range(first, end, self.config.batch_size):
            sums += self.summed_loss(data, range(start, min(start + self.config.batch_size, end)))
        dist.all_reduce(sums)
        self.log("eval/loss", (sums[0] / sums[1]).item())

    def log(self, key, value):
        if self.rank == 0:
            self.emit("log", {key: value})

    def save(self):
        """The ranks fill a hidden folder, which gets its real name once all of them are done."""
        folder = self.config.run_dir / f"epoch-{self.epoch:03d}"
        staging = folder.with_name(f".{folder.name}.partial")
        staging.mkdir(parents=True, exist_ok=True)
        rng = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            rng["cuda"] = torch.cuda.get_rng_state(self.device)
        torch.save(rng, staging / f"rng-{self.rank}.pt")
        if self.rank == 0:
            torch.save(self.model.state_dict(), staging / "weights.pt")
            torch.save(self.optimizer.state_dict(), staging / "optimizer.pt")
            progress = {"epoch": self.epoch, "updates": self.updates}
            (staging / "progress.json").write_text(json.dumps(progress))
        dist.barrier()
        if self.rank == 0:
            staging.rename(folder)
            self.emit("saved", folder)
        dist.barrier()

    def restore(self, folder):
        self.model.load_state_dict(torch.load(folder / "weights.pt", map_location="cpu"))
        self.optimizer.load_state_dict(torch.load(folder / "optimizer.pt", map_location="cpu"))
        progress = json.loads((folder / "progress.json").read_text())
        self.epoch, self.updates = progress["epoch"], progress["updates"]
        rng = torch.load(folder / f"rng-{self.rank}.pt")
        torch.set_rng_state(rng["cpu"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(rng["cuda"], self.device)


def train(session):
    job = session.job
    config = SimpleNamespace(
        epochs=job.epochs,
        batch_size=job.data.batch_size,
        micro_batches=job.accumulation,
        seed=job.seed,
        bf16=job.precision == "bf16",
        lr=job.optimizer.learning_rate,
        warmup=job.schedule.warmup_steps if job.schedule else 0,
        linear_decay=bool(job.schedule) and job.schedule.decay == "linear",
        clip=job.clip_norm,
        skip_bad_steps=job.skip_non_finite,
        run_dir=session.checkpoint_folder if job.checkpoint else None,
    )

    def report(logs):
        for key, value in logs.items():
            session.report({"train/loss": "loss", "eval/loss": "val_loss"}[key], value)

    trainer = Trainer(session.model, session.make_optimizer, config, session.device)
    trainer.on("log", report)
    trainer.on("skip", session.report_skip)
    trainer.on("saved", session.report_checkpoint)
    if session.resume_from:
        trainer.restore(session.resume_from)
    trainer.run(session.training_data, session.validation_data if job.validation else None)


SUPPORTS = Supports(
    strategies=("single", "ddp"),
    precisions=("fp32", "bf16"),
    features=(
        "accumulation",
        "clipping",
        "schedule",
        "uneven-data",
        "validation",
        "checkpoints",
        "resume",
        "dropout",
        "skip-non-finite",
        "unused-parameters",
    ),
)
