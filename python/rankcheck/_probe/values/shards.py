"""Captures a tensor for the trace. Of a DTensor, that is this rank's shard and its place."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Shard

from rankcheck._probe.tensors import local, ranks_along
from rankcheck._probe.values import trace


@cache
def _place(
    shape: torch.Size, mesh: DeviceMesh, placements: tuple[Placement, ...]
) -> dict[str, Any]:
    spans = [range(size) for size in shape]
    for axis, placement in enumerate(placements):
        if type(placement) is Shard:
            place = mesh.get_local_rank(axis)
            span = spans[placement.dim]
            length = math.ceil(len(span) / mesh.size(axis))
            spans[placement.dim] = span[place * length : (place + 1) * length]
        elif not placement.is_replicate():
            trace.unsupported(f"a tensor that is placed as {placement!r}")
    return {
        "whole": list(shape),
        "offsets": [span.start for span in spans],
        # Those of its own replica, so that the checks can compare the replicas.
        "holders": ranks_along(mesh, (type(each) is Shard for each in placements)),
    }


def capture(tensor: Tensor, divisor: float | None = None) -> dict[str, Any]:
    own = local(tensor)
    values = own if divisor is None else trace.on_host(own) / divisor
    entry = trace.capture(values, own.device)
    if isinstance(tensor, DTensor):
        entry["shard"] = _place(tensor.shape, tensor.device_mesh, tensor.placements)
    return entry
