"""The library's fork server, which makes the ranks. This module does not import torch."""

import ctypes
import os
from dataclasses import dataclass
from typing import Any, NoReturn

from rankcheck._probe import library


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


def serve(greeting: dict[str, Any]) -> Rank | None:
    """Returns a rank in each child. In the server it returns None, once the command has gone."""
    rank = library.call("serve", library.encode(greeting), ctypes.CFUNCTYPE(ctypes.c_int)(_fork))
    return Rank(**rank) if rank else None


def _fork() -> int:
    try:
        return os.fork()
    except OSError:  # ctypes would drop it, and return what might pass for a child's 0.
        return -1


def linger(*, returned: bool) -> NoReturn:
    """Tells the server how the trainer ended, and waits to be killed."""
    library.call("linger", ctypes.c_bool(returned))
    raise AssertionError("rankcheck_linger returned")
