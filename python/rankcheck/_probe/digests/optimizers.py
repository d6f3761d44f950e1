"""Says what an optimizer holds, before its first step and whenever that changes."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from rankcheck._probe.digests import lineage, models, trace
from rankcheck._probe.digests.gradients import Entry
from rankcheck._probe.digests.summaries import combine, summarize
from rankcheck._probe.tensors import dtype_name, local


def _state_digest(optimizer: Optimizer, parameter: Tensor) -> int:
    values = optimizer.state.get(parameter, {}).values()
    return combine(*(summarize(each).digest for each in values if isinstance(each, Tensor)))


def describe(optimizer: Optimizer, entries: list[Entry]) -> dict[str, object]:
    groups = [i for i, group in enumerate(optimizer.param_groups) for _ in group["params"]]
    parameters = [
        {
            "name": entry.name,
            "group": group,
            "shape": list(local(entry.parameter).shape),
            "dtype": dtype_name(entry.parameter.dtype),
            "device": models.device_of(entry.parameter),
            "in_model": entry.model is not None,
            "random": summarize(entry.parameter).looks_random,
            "state": _state_digest(optimizer, entry.parameter),
            **lineage.describe(entry.parameter),
            **entry.layout,
        }
        for entry, group in zip(entries, groups, strict=True)
    ]
    is_on_gpu = local(entries[0].parameter).is_cuda
    return {
        "parameters": parameters,
        "has_spare_devices": is_on_gpu and torch.cuda.device_count() >= trace.process.size,
        "is_sharded": type(optimizer).__name__ == "ZeroRedundancyOptimizer",
    }
