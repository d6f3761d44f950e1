"""Copies of tensors for the trace. Of a DTensor, that is this rank's shard and its place."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Shard

from rankcheck._rank import probe


@dataclass(frozen=True)
class Copy:
    values: Tensor  # On the host.
    device: str
    shard: dict[str, Any] | None = None  # As in docs/traces.md.

    def capture(self) -> dict[str, Any]:
        entry = probe.capture(self.values, self.device)
        return entry | {"shard": self.shard} if self.shard else entry


@cache
def _place(
    shape: torch.Size, mesh: DeviceMesh, placements: tuple[Placement, ...]
) -> dict[str, Any]:
    spans = [range(size) for size in shape]
    holders: list[slice | int] = []
    for axis, placement in enumerate(placements):
        place = mesh.get_local_rank(axis)
        if placement.is_replicate():
            holders.append(place)  # Its own replica, so that the checks can compare them.
        elif type(placement) is Shard:
            span = spans[placement.dim]
            length = math.ceil(len(span) / mesh.size(axis))
            spans[placement.dim] = span[place * length : (place + 1) * length]
            holders.append(slice(None))
        else:
            probe.unsupported(f"a tensor that is placed as {placement!r}")
    return {
        "whole": list(shape),
        "offsets": [span.start for span in spans],
        "holders": mesh.mesh[tuple(holders)].flatten().tolist(),
    }


@torch.no_grad()
def copy_of(tensor: Tensor) -> Copy:
    if not isinstance(tensor, DTensor):
        return Copy(probe.host_copy(tensor), str(tensor.device))
    local = tensor.to_local()
    place = _place(tensor.shape, tensor.device_mesh, tensor.placements)
    return Copy(probe.host_copy(local), str(local.device), place)
