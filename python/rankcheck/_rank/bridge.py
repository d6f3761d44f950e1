"""The C functions of harness/rank/python_bridge.cpp. This module does not import torch."""

import ctypes
import json
import os
from dataclasses import dataclass
from typing import Any, NoReturn

_library: ctypes.CDLL


class HarnessError(Exception):
    """rankcheck cannot go on. The message is complete without a traceback."""


@dataclass(frozen=True)
class Rank:
    """What a newly forked rank knows."""

    job: dict[str, Any]
    rank: int
    local_rank: int
    local_processes: int
    devices: list[str]
    private_seed: int  # Differs by rank and by launch, as the state of fresh processes would.
    inputs_file: str
    training_ids: list[int]  # The first, and how many.
    checkpoint_folder: str
    resume_from: str | None
    address: str  # Transports listen here and nowhere else.
    interface: str | None  # The one that has that address.
    store_address: str
    store_port: int
    store_listener: int | None  # A listening socket, on the rank that serves the store.
    timeout_s: float


def load(library: str) -> None:
    global _library  # noqa: PLW0603 (a process has one, and global hooks need it)
    _library = ctypes.CDLL(library)
    _library.rankcheck_store.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    _library.rankcheck_store.restype = ctypes.c_int64


def _call(name: str, *arguments: object) -> Any:
    function = getattr(_library, name)
    function.restype = ctypes.c_char_p
    answer = json.loads(function(*arguments))
    if "error" in answer:
        raise HarnessError(answer["error"])
    return answer["value"]


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def require_torch(package: str) -> None:
    _call("rankcheck_require_torch", os.fsencode(package))


def serve(greeting: dict[str, Any]) -> Rank | None:
    """Returns a rank in each child. In the server it returns None, once the command has gone."""
    rank = _call("rankcheck_serve", _encode(greeting), ctypes.CFUNCTYPE(ctypes.c_int)(_fork))
    return Rank(**rank) if rank else None


def _fork() -> int:
    try:
        return os.fork()
    except OSError:  # ctypes would drop it, and return what might pass for a child's 0.
        return -1


def record(event: str, **fields: object) -> None:
    """`event` is one of those in docs/traces.md, and `fields` are its other keys."""
    _call("rankcheck_record", event.encode(), _encode(fields))


def record_checkpoint(path: str | os.PathLike[str]) -> None:
    _call("rankcheck_record_checkpoint", os.fsencode(path))


def store(address: int, count: int) -> list[int]:
    """Returns the range of the trace's tensors file that holds these bytes."""
    begin = _library.rankcheck_store(address, count)
    return [begin, begin + count]


def take_infinity() -> bool:
    """Whether a disruption is to put an infinity in the gradient of this training pass."""
    return bool(_call("rankcheck_take_infinity"))


def synchronize() -> None:
    _call("rankcheck_synchronize")


def linger(*, returned: bool) -> NoReturn:
    """Tells the server how the trainer ended, and waits to be killed."""
    _library.rankcheck_linger(ctypes.c_bool(returned))
    raise AssertionError("rankcheck_linger returned")
