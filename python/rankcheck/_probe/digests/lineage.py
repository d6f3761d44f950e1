"""Asks the library what tensors were computed from. See harness/rank/probe/lineage.h."""

import ctypes
from collections.abc import Iterable

from torch import Tensor

from rankcheck._probe import library
from rankcheck._probe.digests import trace
from rankcheck._probe.tensors import local

ALL_EXCHANGES = 2**64 - 1

_exchanges_behind = library.reader("exchanges_behind", ctypes.c_uint64, ctypes.c_void_p)


def follow(*, is_wanted: bool) -> None:
    """It slows every operator a little, and one rank has nothing to exchange."""
    is_wanted = is_wanted and trace.process.size > 1
    if is_wanted != trace.process.follows_lineage:
        trace.process.follows_lineage = is_wanted
        library.call("follow_lineage", ctypes.c_bool(is_wanted))


def exchanges_behind(tensors: Iterable[Tensor | None]) -> int:
    """A bit for each exchange whose result went into one of these."""
    exchanges = 0
    for tensor in tensors:
        if tensor is not None and trace.process.follows_lineage:
            exchanges |= _exchanges_behind(local(tensor)._cdata)
    return exchanges


def describe(parameter: Tensor) -> dict[str, object]:
    """How the library names it, and where it stands in the forward pass."""
    if not trace.process.follows_lineage:
        return {}
    first_use = library.call("first_use", ctypes.c_uint64(parameter._cdata))
    exchanges = exchanges_behind([parameter])
    return {"id": parameter._cdata, "first_use": first_use, "exchanges": exchanges}
