"""Splits the Transformer over a device mesh, with DTensor and torch's tensor-parallel styles.

Between layers the activations are plain tensors: this rank's chunk of each sequence. Every
parameter becomes a DTensor, which says where this rank's part lies in the whole.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn import functional

from rankcheck.job import Job, ParallelSpec

SEQUENCE, HEADS = 1, 2  # Dimensions of the activations.


@dataclass(frozen=True)
class Meshes:
    layout: ParallelSpec
    grid: DeviceMesh  # The data axis is "replica" and "expert" together.

    @classmethod
    def of(cls, job: Job, device: torch.device) -> "Meshes":
        assert job.parallel
        layout = job.parallel
        sizes = {
            "pipeline": layout.pipeline,
            "replica": job.data_ranks // layout.expert,
            "expert": layout.expert,
            "context": layout.context,
            "tensor": layout.tensor,
        }
        shape, names = tuple(sizes.values()), tuple(sizes)
        return cls(layout, init_device_mesh(device.type, shape, mesh_dim_names=names))

    def rank(self, axis: str) -> int:
        return self.grid.get_local_rank(axis)

    @property
    def data_rank(self) -> int:
        return self.rank("replica") * self.layout.expert + self.rank("expert")

    @property
    def between_layers(self) -> Placement:
        """How the activations lie over the tensor axis, outside a pair of split layers."""
        return Shard(SEQUENCE) if self.layout.sequence else Replicate()

    def context_chunk(self, tokens: Tensor) -> Tensor:
        return tokens.chunk(self.layout.context, SEQUENCE)[self.rank("context")]

    def sequence_chunk(self, tokens: Tensor) -> Tensor:
        if not self.layout.sequence:
            return tokens
        return tokens.chunk(self.layout.tensor, SEQUENCE)[self.rank("tensor")]


def moved(x: Tensor, mesh: DeviceMesh, source: Placement, target: Placement) -> DTensor:
    return DTensor.from_local(x, mesh, [source], run_check=False).redistribute(placements=[target])


class ContextAttention(nn.Module):
    """Ulysses: attention runs on some of the heads, over whole sequences."""

    def __init__(self, attention: nn.Module, mesh: DeviceMesh) -> None:
        super().__init__()
        self.attention, self.mesh = attention, mesh

    def forward(self, *parts: Tensor) -> Tensor:
        own_heads = [moved(x, self.mesh, Shard(SEQUENCE), Shard(HEADS)).to_local() for x in parts]
        return moved(
            self.attention(*own_heads), self.mesh, Shard(HEADS), Shard(SEQUENCE)
        ).to_local()


class SplitExperts(nn.Module):
    """Tokens go to their experts by all-to-all, and each expert is split over the tensor axis."""

    def __init__(self, experts: Any, meshes: Meshes) -> None:
        super().__init__()
        self.up, self.down, self.meshes = experts.up, experts.down, meshes
        mesh = meshes.grid["expert", "tensor"]
        over_tensor = {self.up: (Shard(1), Shard(1)), self.down: (Shard(2), Replicate())}
        for layer, placements in over_tensor.items():
            for name, placement in zip(("weight", "bias"), placements, strict=True):
                split = distribute_tensor(getattr(layer, name), mesh, [Shard(0), placement])
                setattr(layer, name, nn.Parameter(split))

    def forward(self, x: Tensor, routes: Tensor) -> Tensor:
        tensor, outside = self.meshes.grid["tensor"], self.meshes.between_layers
        inside = moved(x, tensor, outside, Replicate()).to_local(grad_placements=[Partial()])
        all_routes = moved(routes, tensor, outside, Replicate()).to_local()
        partial = self.dispatch_and_combine(inside.flatten(0, 1), all_routes.flatten())
        return moved(partial.view_as(inside), tensor, Partial(), outside).to_local()

    def dispatch_and_combine(self, rows: Tensor, routes: Tensor) -> Tensor:
        mesh = self.meshes.grid["expert"]
        order = routes.argsort(stable=True)
        outgoing = functional.one_hot(routes, len(self.up.weight)).sum(0).view(mesh.size(), -1)
        incoming = collectives.all_to_all_single(outgoing, None, None, mesh).cpu()
        sent, received = outgoing.sum(1).tolist(), incoming.sum(1).tolist()
        arrived = collectives.all_to_all_single_autograd(rows[order], received, sent, mesh)
        outputs = self.run_own(torch.split(arrived, incoming.flatten().tolist()))
        return collectives.all_to_all_single_autograd(outputs, sent, received, mesh)[
            order.argsort()
        ]

    def run_own(self, parts: tuple[Tensor, ...]) -> Tensor:
        """`parts` come by sender, and within each by expert."""
        up, up_bias, down = (p.to_local() for p in (self.up.weight, self.up.bias, self.down.weight))
        # The outputs are partial sums, so each rank adds its share of the bias.
        down_bias = self.down.bias.to_local(grad_placements=[Shard(0), Partial()])
        down_bias = down_bias / self.meshes.layout.tensor
        outputs = []
        for index, rows in enumerate(parts):
            own = index % len(up)
            hidden = functional.gelu(functional.linear(rows, up[own], up_bias[own]))
            outputs.append(functional.linear(hidden, down[own], down_bias[own]))
        return torch.cat(outputs)


class Replicated(SequenceParallel):
    """For a layer that every rank has whole, and runs on the same tokens."""

    def __init__(self) -> None:
        super().__init__(use_local_output=True)
        self.sequence_sharding = (Replicate(),)  # type: ignore[assignment]


def split_layers(model: Any, meshes: Meshes) -> None:
    """In place, and over every axis but the pipeline."""
    layout, outside = meshes.layout, meshes.between_layers

    def whole() -> SequenceParallel:
        return SequenceParallel(use_local_output=True) if layout.sequence else Replicated()

    def column() -> ColwiseParallel:
        return ColwiseParallel(input_layouts=outside)

    def row() -> RowwiseParallel:
        return RowwiseParallel(output_layouts=outside)

    tensor = meshes.grid["tensor"]
    embedding = RowwiseParallel(input_layouts=Replicate(), output_layouts=outside)
    ends = {"embedding": embedding, "position": whole(), "norm": whole(), "decoder": column()}
    parallelize_module(model, tensor, ends)
    model.decoder.weight = model.embedding.weight
    for block in model.blocks.values():
        plan = {
            "attention_norm": whole(),
            **{name: column() for name in ("query", "key", "value")},
            "head_norm": SequenceParallel(sequence_dim=HEADS, use_local_output=True),
            "projection": row(),
            "feed_forward_norm": whole(),
            **({"router": whole()} if block.has_experts else {"up": column(), "down": row()}),
        }
        parallelize_module(block, tensor, plan)
        if block.has_experts:
            block.experts = SplitExperts(block.experts, meshes)
        if layout.context > 1:
            block.attention = ContextAttention(block.attention, meshes.grid["context"])
