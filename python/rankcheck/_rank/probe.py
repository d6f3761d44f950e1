"""Turns tensors into the trace's events. The library itself sees collectives and file writes."""

import os
from collections.abc import Mapping
from threading import Event
from typing import Any, NoReturn
from weakref import WeakSet

import torch
from torch import Tensor
from torch.nn import Parameter

from rankcheck._rank import bridge

# The model that the trainer was handed, and its copies.
models: WeakSet[torch.nn.Module] = WeakSet()
# Set when any of them is called in training, until the next step is recorded.
step_is_under_way = Event()


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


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
    return {
        "dtype": _dtype_name(tensor),
        "shape": tuple(tensor.shape),
        "device": str(device or tensor.device),
        "bytes": bridge.store(host.data_ptr(), host.nbytes),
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
    bridge.record(
        "forward",
        training=training,
        ids=batch["ids"].tolist(),
        loss=capture(loss),
        batch_device=str(batch["inputs"].device),
        weight_device=str(weight.device),
        weight_dtype=_dtype_name(weight),
        logits_dtype=_dtype_name(logits),
        **more,
    )


def record_claim(name: str, value: Tensor | float) -> None:
    if not isinstance(value, Tensor):
        value = torch.tensor(value, dtype=torch.float64, device="cpu")
    bridge.record("claim", name=name, value=capture(value))


def record_checkpoint(path: str | os.PathLike[str]) -> None:
    bridge.record_checkpoint(path)


def unsupported(what: str) -> NoReturn:
    """Makes the case an error, not a failure. `what` completes "the probe cannot observe ..."."""
    message = f"the probe cannot observe {what}"
    bridge.record("unsupported", what=message)
    raise NotImplementedError(message)
