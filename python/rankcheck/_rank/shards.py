"""Captures a tensor for the trace. Of a DTensor, that is this rank's shard and its place."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Shard

from rankcheck._rank import probe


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


def own_part(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    with torch.no_grad():
        return tensor.to_local()


def capture(tensor: Tensor, divisor: float | None = None) -> dict[str, Any]:
    own = own_part(tensor)
    values = own if divisor is None else probe.on_host(own) / divisor
    entry = probe.capture(values, own.device)
    if isinstance(tensor, DTensor):
        entry["shard"] = _place(tensor.shape, tensor.device_mesh, tensor.placements)
    return entry
