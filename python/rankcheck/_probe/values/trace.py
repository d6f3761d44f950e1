"""Turns tensors into the trace's events. The library itself sees collectives and file writes."""

import ctypes
from collections.abc import Mapping
from threading import Event
from typing import Any, NoReturn
from weakref import WeakSet

import torch
from torch import Tensor
from torch.nn import Parameter

from rankcheck._probe import library
from rankcheck._probe.tensors import dtype_name

# The model that the trainer was handed, and its copies.
models: WeakSet[torch.nn.Module] = WeakSet()
# Set when any of them is called in training, until the next step is recorded.
step_is_under_way = Event()


def record(event: str, **fields: object) -> None:
    """`event` is one of those in docs/files.md, and `fields` are its other keys."""
    library.call("record", event.encode(), library.encode(fields))


def on_host(tensor: Tensor) -> Tensor:
    """With its values in row-major order at `data_ptr()`. It may be `tensor` itself."""
    is_plain = type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided
    if not (is_plain and tensor.is_cpu) or tensor.is_neg() or tensor.is_conj():
        # The copy also unwraps a subclass, such as the result of a functional collective.
        tensor = tensor.detach().to_dense().to("cpu", copy=True)
    if tensor.numel() > 0 and tensor.data_ptr() == 0:
        unsupported(f"a {type(tensor).__name__}, which has no memory of its own")
    return tensor.contiguous()


def capture(tensor: Tensor, device: torch.device | None = None) -> dict[str, Any]:
    """Stores the tensor's values as they are now, and returns what an event says of it."""
    host = on_host(tensor)
    store = library.reader("store", ctypes.c_int64, ctypes.c_void_p, ctypes.c_size_t)
    begin = store(host.data_ptr(), host.nbytes)
    return {
        "dtype": dtype_name(tensor.dtype),
        "shape": tuple(tensor.shape),
        "device": str(device or tensor.device),
        "bytes": [begin, begin + host.nbytes],
    }


@torch.compiler.disable  # type: ignore[untyped-decorator]
def record_forward(
    batch: Mapping[str, Tensor],
    weight: Tensor,
    loss: Tensor,
    logits: Tensor,
    training: bool,
    **more: object,
) -> None:
    """`weight` stands for all the weights that the call used."""
    if training:
        step_is_under_way.set()
    record(
        "forward",
        training=training,
        ids=batch["ids"].tolist(),
        loss=capture(loss),
        batch_device=str(batch["inputs"].device),
        weight_device=str(weight.device),
        weight_dtype=dtype_name(weight.dtype),
        logits_dtype=dtype_name(logits.dtype),
        **more,
    )


def unsupported(what: str) -> NoReturn:
    """Makes the case an error, not a failure. `what` completes "the probe cannot observe ..."."""
    message = f"the probe cannot observe {what}"
    record("unsupported", what=message)
    raise NotImplementedError(message)
