"""Reads what the command prepares for a launch: the job, the initial weights and the data."""

import json
import struct
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rankcheck import job
from rankcheck.workload import Samples

_TABLES = {
    "model": job.ModelSpec,
    "data": job.DataSpec,
    "optimizer": job.OptimizerSpec,
    "schedule": job.ScheduleSpec,
    "loss_scale": job.LossScaleSpec,
    "sharding": job.ShardingSpec,
    "validation": job.ValidationSpec,
    "checkpoint": job.CheckpointSpec,
    "parallel": job.ParallelSpec,
}


def read_job(fields: dict[str, Any]) -> job.Job:
    if fields["checkpoint"]:
        del fields["checkpoint"]["resume_parallel"]  # The resumed launch gets it as its `parallel`.
    tables = {key: spec(**fields[key]) for key, spec in _TABLES.items() if fields[key]}
    return job.Job(**fields | tables)


class Inputs:
    """A case's inputs.safetensors. Reading it here spares trainers a dependency."""

    def __init__(self, file: Path) -> None:
        data = file.read_bytes()
        (length,) = struct.unpack_from("<Q", data)
        body = data[8 + length :]
        self._tensors = {
            key: torch.frombuffer(
                bytearray(body[slice(*entry["data_offsets"])]),
                dtype=torch.int64 if entry["dtype"] == "I64" else torch.float32,
            ).view(entry["shape"])
            for key, entry in json.loads(data[8 : 8 + length]).items()
        }

    def weights(self) -> dict[str, Tensor]:
        return {
            key.removeprefix("weights/"): tensor
            for key, tensor in self._tensors.items()
            if key.startswith("weights/")
        }

    def samples(self, ids: slice) -> Samples:
        features, targets = self._tensors["features"], self._tensors["targets"]
        return Samples(torch.arange(len(targets))[ids], features[ids], targets[ids])
