"""Asks the library what tensors were computed from. harness/rank/probe/lineage.h says how it knows."""

import ctypes
import json
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from rankcheck._watch import trace
from rankcheck._watch.summaries import local

ALL_EXCHANGES = 2**64 - 1

# PyDLL keeps the interpreter's lock, so that no other thread frees the tensor meanwhile.
_library = ctypes.PyDLL(trace.settings["library"])
_library.rankcheck_follow_lineage.argtypes = (ctypes.c_bool,)
_library.rankcheck_follow_lineage.restype = None
_library.rankcheck_exchanges_behind.argtypes = (ctypes.c_void_p,)
_library.rankcheck_exchanges_behind.restype = ctypes.c_uint64
_library.rankcheck_first_use.argtypes = (ctypes.c_uint64,)
_library.rankcheck_first_use.restype = ctypes.c_char_p


@dataclass
class _State:
    is_following: bool = False


_state = _State()


def follow(*, is_wanted: bool) -> None:
    """It slows every operator a little, and one rank has nothing to exchange."""
    is_wanted = is_wanted and trace.process.size > 1
    if is_wanted != _state.is_following:
        _state.is_following = is_wanted
        _library.rankcheck_follow_lineage(is_wanted)


def is_following() -> bool:
    return _state.is_following


def exchanges_behind(tensors: Iterable[Tensor | None]) -> int:
    """A bit for each exchange whose result went into one of these."""
    exchanges = 0
    for tensor in tensors:
        if tensor is not None and _state.is_following:
            exchanges |= _library.rankcheck_exchanges_behind(local(tensor)._cdata)
    return exchanges


def describe(parameter: Tensor) -> dict[str, object]:
    """How the library names it, and where it stands in the forward pass."""
    if not _state.is_following:
        return {}
    first_use = json.loads(_library.rankcheck_first_use(parameter._cdata))
    exchanges = exchanges_behind([parameter])
    return {"id": parameter._cdata, "first_use": first_use, "exchanges": exchanges}
