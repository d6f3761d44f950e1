"""Reads a case's folder into tensors; docs/files.md describes it."""

import json
import struct

import torch


def tensor_from(data, dtype, shape):
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


def read_inputs(case):
    """The tensors of inputs.safetensors, by key."""
    data = (case / "inputs.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    body = data[8 + length :]
    dtypes = {"F32": torch.float32, "I64": torch.int64}
    return {
        key: tensor_from(
            body[slice(*entry["data_offsets"])], dtypes[entry["dtype"]], entry["shape"]
        )
        for key, entry in json.loads(data[8 : 8 + length]).items()
    }


def read_events(case, rank=0, launch="main", event=None):
    """A rank's events, or those of one type, with a tensor in place of each stored one."""
    stored = (case / launch / f"rank-{rank}.tensors").read_bytes()

    def load(entry):
        if "bytes" not in entry:
            return entry
        dtype = getattr(torch, entry["dtype"])
        return tensor_from(stored[slice(*entry["bytes"])], dtype, entry["shape"])

    lines = (case / launch / f"rank-{rank}.trace").read_text().splitlines()
    events = [json.loads(line, object_hook=load) for line in lines]
    return [each for each in events if event in (None, each["event"])]
