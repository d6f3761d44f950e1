"""What every recorder asks of a tensor."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def local(tensor: Tensor) -> Tensor:
    """This rank's part of a DTensor, and all of any other tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def operands_in(values: object) -> Iterator[Tensor]:
    """All tensors among an operator's arguments or results, which may be in nested lists."""
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for value in values:
            yield from operands_in(value)


def ranks_along(mesh: Any, dimensions: Iterable[bool]) -> Any:
    """The ranks of a device mesh whose coordinates differ from this rank's only in `dimensions`."""
    coordinates = zip(dimensions, mesh.get_coordinate() or (), strict=False)
    index = tuple(slice(None) if is_free else at for is_free, at in coordinates)
    return mesh.mesh[index].flatten().tolist()
