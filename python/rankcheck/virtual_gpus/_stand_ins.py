"""The stand-ins for CUDA and NCCL, for a CUDA build of torch. This module does not import torch."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import threading
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

_library: ctypes.CDLL | None = None


def load(folder: Path) -> None:
    """Before torch, whose calls then find these functions ahead of NVIDIA's."""
    global _library  # noqa: PLW0603 (a process has one)
    # Some of torch's own operators would compile kernels for the GPU.
    os.environ.update(TORCH_DISABLE_NATIVE_JIT="1", TORCH_DISABLE_NATIVE_AOT="1")
    os.environ["TRITON_INTERPRET"] = "1"
    ctypes.CDLL(str(folder / "librankcheck_nvml.so"))
    _library = ctypes.CDLL(str(folder / "librankcheck_stand_ins.so"), os.RTLD_GLOBAL)
    _library.rankcheck_blocking_calls.restype = ctypes.c_char_p


def are_loaded() -> bool:
    return _library is not None


def count_visible() -> int:
    assert _library is not None
    return int(_library.rankcheck_count_visible_gpus())


def drain(limit_s: int) -> None:
    assert _library is not None
    _library.rankcheck_drain_gpus(1000 * limit_s)


def note_group_timeout(timeout: timedelta) -> None:
    assert _library is not None
    _library.rankcheck_note_group_timeout(ctypes.c_int64(timeout // timedelta(milliseconds=1)))


def blocking_calls(thread: threading.Thread) -> list[dict[str, Any]] | None:
    """The NCCL calls that have not ended. None unless it waits for a stream, or in NCCL."""
    # After a fork, Python may keep the parent's number for the main thread.
    number = os.getpid() if thread is threading.main_thread() else thread.native_id
    text = _library and _library.rankcheck_blocking_calls(number or 0)
    return json.loads(text) if text else None


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For the probe, whose copies and waits must neither make a race nor hide one."""
    if _library is None:
        yield
        return
    _library.rankcheck_set_unobserved(ctypes.c_bool(1))
    try:
        yield
    finally:
        _library.rankcheck_set_unobserved(ctypes.c_bool(0))
