"""Asks the library what tensors were computed from. See harness/rank/probe/lineage.h."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from rankcheck._probe import library
from rankcheck._probe.digests import trace
from rankcheck._probe.tensors import local

ALL_EXCHANGES = 2**64 - 1

_exchanges_behind = library.reader("exchanges_behind", ctypes.c_uint64, ctypes.c_void_p)


@dataclass
class _State:
    is_following: bool = False


_state = _State()


def follow(*, is_wanted: bool) -> None:
    """It slows every operator a little, and one rank has nothing to exchange."""
    is_wanted = is_wanted and trace.process.size > 1
    if is_wanted != _state.is_following:
        _state.is_following = is_wanted
        library.call("follow_lineage", ctypes.c_bool(is_wanted))


def is_following() -> bool:
    return _state.is_following


def exchanges_behind(tensors: Iterable[Tensor | None]) -> int:
    """A bit for each exchange whose result went into one of these."""
    exchanges = 0
    for tensor in tensors:
        if tensor is not None and _state.is_following:
            exchanges |= _exchanges_behind(local(tensor)._cdata)
    return exchanges


def describe(parameter: Tensor) -> dict[str, object]:
    """How the library names it, and where it stands in the forward pass."""
    if not _state.is_following:
        return {}
    first_use = library.call("first_use", ctypes.c_uint64(parameter._cdata))
    exchanges = exchanges_behind([parameter])
    return {"id": parameter._cdata, "first_use": first_use, "exchanges": exchanges}
