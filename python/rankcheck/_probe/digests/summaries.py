"""A few numbers for a tensor, read from its memory. No operator runs on a plain one."""

import ctypes
import math
from collections.abc import Iterator, Mapping
from ctypes import c_int, c_size_t, c_void_p

import torch
from torch import Tensor

from rankcheck._parts.places import Installation
from rankcheck._probe.digests import trace
from rankcheck._probe.tensors import local
from rankcheck.virtual_gpus._stand_ins import unobserved

# A larger tensor is sampled, unless the caller asks for all of it.
_SAMPLE_BYTES = 16 * 1024
# As `Element` in harness/rank/summaries/summary.h. Any other dtype is bytes.
_ELEMENTS = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 4}
# The poser's kernels have ended when they return, so its memory can be read as it is.
_ON_POSER = trace.settings["backend"] == "virtual" and torch.version.cuda is None


class Summary(ctypes.Structure):
    """As in harness/rank/summaries/summary.h."""

    digest: int  # Never 0, which stands for no tensor.
    total: float
    squares: float
    looks_random: bool
    _fields_ = (
        ("digest", ctypes.c_uint64),
        ("total", ctypes.c_double),
        ("squares", ctypes.c_double),
        ("looks_random", ctypes.c_bool),
    )

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.squares)

    @property
    def is_zero(self) -> bool:
        return self.squares == 0


NOTHING = Summary()

# Its calls keep the interpreter's lock, so that no other thread frees the tensor meanwhile.
_library = ctypes.PyDLL(f"{Installation.of_this_package().without_torch}/librankcheck_summaries.so")
_function = _library.rankcheck_summarize
_function.argtypes = (c_void_p, c_size_t, c_int, c_size_t, ctypes.POINTER(Summary))
_function.restype = None


def _summarize(address: int, size: int, element: int, most_bytes: int) -> Summary:
    summary = Summary()
    _function(address, size, element, most_bytes, summary)
    return summary


def _readable(tensor: Tensor, most_bytes: int | None) -> Tensor | None:
    """A contiguous tensor in host memory. None for one with no values, as under `vmap`."""
    tensor = local(tensor)
    try:
        if tensor.is_sparse:
            with unobserved():
                tensor = tensor.detach().coalesce().values()
        if tensor.is_meta or tensor.data_ptr() == 0 or tensor.untyped_storage().nbytes() == 0:
            return None
        is_on_host = tensor.is_cpu or _ON_POSER
        if is_on_host and tensor.is_contiguous():
            return tensor
        with unobserved():
            tensor = tensor.detach()
            if is_on_host:
                return tensor.contiguous()
            if most_bytes is not None:
                tensor = tensor.reshape(-1)[:: math.ceil(tensor.nbytes / most_bytes)]
            return tensor.cpu().contiguous()
    except (RuntimeError, ValueError):  # The latter for a lazy module's parameters.
        return None


def summarize(tensor: Tensor | None, *, whole: bool = False) -> Summary:
    """A sample takes the same elements every time, and on every rank."""
    host = None if tensor is None else _readable(tensor, None if whole else _SAMPLE_BYTES)
    if host is None:
        return NOTHING
    size = host.nbytes
    return _summarize(
        host.data_ptr(), size, _ELEMENTS.get(host.dtype, 0), size if whole else _SAMPLE_BYTES
    )


def row_digests(tensor: Tensor) -> list[int]:
    host = _readable(tensor, None)
    if host is None:
        return []
    start, size = host.data_ptr(), host.nbytes // len(host)
    return [
        _summarize(start + row * size, size, 0, _SAMPLE_BYTES).digest for row in range(len(host))
    ]


def combine(*digests: int) -> int:
    return hash(digests) % 2**53 or 1  # The hash of integers does not depend on the hash seed.


def tensors_in(value: object, depth: int = 3) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth > 0 and isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from tensors_in(value[key], depth - 1)
    elif depth > 0 and isinstance(value, list | tuple):
        for item in value[:64]:
            yield from tensors_in(item, depth - 1)


def finite(value: float | None) -> float | None:
    """JSON has no infinity and no NaN."""
    return value if value is not None and math.isfinite(value) else None
