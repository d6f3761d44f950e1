"""PyTorch's own model parallelism: DTensor, the tensor-parallel styles and the pipeline schedules.

splitting.py splits the layers. This file adds the stages, the loop and sharded checkpoints. A job
that does not split its model goes to torch-ddp.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler

from rankcheck.trainer import Session
from rankcheck.trainers import common, torch_ddp_trainer
from rankcheck.trainers.splitting import Meshes, split_layers
from rankcheck.trainers.torch_fsdp2_trainer import RenamingWriter
from rankcheck.workload import PADDING_TARGET, Batch, ModelOutput

SUPPORTS = replace(
    torch_ddp_trainer.SUPPORTS,
    precisions=["fp32", "bf16"],
    features=[
        *torch_ddp_trainer.SUPPORTS.features,
        *(f"{kind}-parallel" for kind in ("tensor", "sequence", "pipeline", "context", "expert")),
        "recomputation",
        "resharding",
    ],
)

TIED = "embedding.weight"


class Stage(nn.Module):
    """Drops the layers of the other stages from the model, and runs the rest."""

    def __init__(self, session: Session, meshes: Meshes) -> None:
        super().__init__()
        self.job, self.meshes = session.job, meshes
        self.model: Any = session.model
        blocks: Any = self.model.blocks
        index, stages = meshes.rank("pipeline"), meshes.layout.pipeline
        self.is_first, self.is_last = index == 0, index == stages - 1
        for name in list(blocks):
            if int(name) * stages // self.job.model.blocks != index:
                del blocks[name]
        if not self.is_first:
            del self.model.embedding, self.model.position
        if not self.is_last:
            del self.model.norm, self.model.decoder

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        """`tokens` are whole sequences. The first stage gets them as `x` too."""
        model, meshes = self.model, self.meshes
        own = meshes.sequence_chunk(meshes.context_chunk(tokens))
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.job.precision == "bf16"):
            if self.is_first:
                places = torch.arange(tokens.size(1), device=x.device).unsqueeze(0)
                x = model.embedding(meshes.context_chunk(tokens))
                x = x + model.position(meshes.sequence_chunk(meshes.context_chunk(places)))
            for block in model.blocks.values():
                recompute = meshes.layout.recompute
                x = checkpoint(block, x, own, use_reentrant=False) if recompute else block(x, own)
            return model.decoder(model.norm(x)) if self.is_last else x


class SplitLoop:
    def __init__(self, session: Session) -> None:
        self.session, self.job = session, session.job
        self.meshes = Meshes.of(self.job, session.device)
        split_layers(session.model.to(session.device), self.meshes)
        model: Any = session.model
        self.like_tied = torch.empty_like(model.embedding.weight.to_local())
        self.stage = Stage(session, self.meshes)
        self.parameters: dict[str, Any] = {
            TIED if name == "decoder.weight" else name: parameter
            for name, parameter in session.model.named_parameters()
        }
        # One call of an optimizer's kernel takes DTensors of one mesh only.
        by_mesh: dict[Any, list[Tensor]] = {}
        for parameter in self.parameters.values():
            by_mesh.setdefault(parameter.device_mesh, []).append(parameter)
        groups: Any = [{"params": each} for each in by_mesh.values()]
        self.optimizer = session.make_optimizer(groups)
        self.schedule = self.make_schedule()
        self.steps_done = 0
        self.targets_in_step = 1
        self.outputs: list[ModelOutput] = []

    def make_schedule(self) -> Any:
        stages, count = self.meshes.grid["pipeline"], self.job.accumulation
        if stages.size() == 1:
            return None
        index, group = stages.get_local_rank(), stages.get_group()
        stage = PipelineStage(self.stage, index, stages.size(), self.session.device, group=group)
        kind = Schedule1F1B if count >= stages.size() else ScheduleGPipe
        return kind(stage, count, loss_fn=self.share_of_loss, scale_grads=False)

    def run(self) -> None:
        job, session = self.job, self.session
        if session.resume_from:
            self.load(session.resume_from)
        data = session.training_data
        sampler = DistributedSampler[int](
            data, job.data_ranks, self.meshes.data_rank, job.data.shuffle, job.seed
        )
        loader = DataLoader(data, job.data.batch_size * job.accumulation, sampler=sampler)
        for epoch in range(self.steps_done // job.steps_per_epoch, job.epochs):
            sampler.set_epoch(epoch)
            for window in list(loader)[self.steps_done % job.steps_per_epoch :]:
                self.compute_gradients({k: v.to(session.device) for k, v in window.items()})
                self.reduce_gradients()
                self.update()
                if name := common.due_checkpoint(job, self.steps_done, val_loss=0):
                    path = session.checkpoint_folder / name
                    save(self.state(), storage_writer=RenamingWriter(path))
                    session.report_checkpoint(path)

    def all_reduce(self, tensor: Tensor, *axes: str) -> Tensor:
        """In place."""
        for axis in axes:
            if self.meshes.grid[axis].size() > 1:
                dist.all_reduce(tensor, group=self.meshes.grid.get_group(axis))
        return tensor

    def share_of_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """This part of the step's mean loss. `logits` cover this rank's range of the vocabulary."""
        own = self.meshes.context_chunk(targets).flatten()
        mesh, smoothing = self.meshes.grid["tensor"], self.job.model.label_smoothing
        split = DTensor.from_local(logits.float().flatten(0, 1), mesh, [Shard(1)], run_check=False)
        total: Any = functional.cross_entropy(split, own, reduction="sum")
        total = total.full_tensor()
        if (
            smoothing
        ):  # `loss_parallel` has none. It moves weight from the target to the mean logit.
            shares = functional.one_hot(own.clamp_min(0), split.size(1)) - 1 / split.size(1)
            ranges = (shares * own.ne(PADDING_TARGET).unsqueeze(1)).chunk(mesh.size(), 1)
            part = (split.to_local() * ranges[mesh.get_local_rank()]).sum()
            total = total + smoothing * DTensor.from_local(part, mesh, [Partial()]).full_tensor()
        self.outputs.append(ModelOutput(total.detach(), logits))
        share: Tensor = total / self.targets_in_step
        return share

    def compute_gradients(self, window: Batch) -> None:
        count = self.job.accumulation
        targets = window["targets"].ne(PADDING_TARGET).sum()
        self.targets_in_step = int(self.all_reduce(targets, "expert", "replica"))
        columns = (each.chunk(count) for each in window.values())
        batches = [dict(zip(window, rows, strict=True)) for rows in zip(*columns, strict=True)]
        tokens = window["inputs"]
        self.outputs.clear()
        with loss_parallel():
            if self.schedule is None:
                for batch in batches:
                    logits = self.stage(batch["inputs"], batch["inputs"])
                    torch.autograd.backward(self.share_of_loss(logits, batch["targets"]))
            else:
                inputs = [tokens] if self.stage.is_first else []
                target = window["targets"] if self.stage.is_last else None
                self.schedule.step(*inputs, tokens=tokens, target=target)
        # A schedule's first call begins with a trial pass, to learn the shapes.
        for batch, (total, logits) in zip(batches, self.outputs[-count:], strict=False):
            loss = self.all_reduce(total.clone(), "context") / common.count_targets(batch)
            self.session.report_forward(batch, ModelOutput(loss, logits), self.parameters[TIED])

    @torch.no_grad()
    def reduce_gradients(self) -> None:
        for name, parameter in self.parameters.items():
            # A replicated weight that saw only some tokens or heads has a partial gradient.
            parameter.grad = parameter.grad.redistribute(placements=parameter.placements)
            over_data = ("replica",) if ".experts." in name else ("expert", "replica")
            self.all_reduce(parameter.grad.to_local(), "context", *over_data)
        # The stages between the two that hold the tied weight add zeros to its sum.
        tied = (
            self.parameters[TIED].grad.to_local()
            if TIED in self.parameters
            else self.like_tied.zero_()
        )
        self.all_reduce(tied, "pipeline")

    def clip(self, limit: float) -> None:
        counted = [
            parameter.grad
            for name, parameter in self.parameters.items()
            if name != TIED or self.stage.is_first
        ]
        squares = torch.stack([each.square().sum().full_tensor() for each in counted]).sum()
        factor = (limit / (self.all_reduce(squares, "pipeline").sqrt() + 1e-6)).clamp_max(1)
        for parameter in self.parameters.values():
            parameter.grad.to_local().mul_(factor)

    @torch.no_grad()
    def update(self) -> None:
        job = self.job
        if job.clip_norm is not None:
            self.clip(job.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = job.optimizer.learning_rate * job.learning_rate_factor(self.steps_done)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps_done += 1

    def state(self) -> dict[str, Any]:
        """The live tensors, under names that are the same in every layout."""
        moments = {name: self.optimizer.state[each] for name, each in self.parameters.items()}
        weights = {name: each.detach() for name, each in self.parameters.items()}
        return {"model": weights, "optimizer": moments, "steps_done": self.steps_done}

    def load(self, path: Path) -> None:
        get_optimizer_state_dict(self.stage, self.optimizer)  # It makes the tensors to load into.
        state = self.state()
        load(state, checkpoint_id=path)
        self.steps_done = state["steps_done"]


def train(session: Session) -> None:
    if session.job.parallel:
        SplitLoop(session).run()
    else:
        torch_ddp_trainer.train(session)
