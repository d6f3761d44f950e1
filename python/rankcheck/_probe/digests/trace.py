"""This process's settings, its place among the ranks, and its trace. See docs/files.md."""

from __future__ import annotations

import functools
import json
import os
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from rankcheck.virtual_gpus._stand_ins import unobserved

FORMAT = 1
_SETTINGS = "_RANKCHECK_WATCH"

# As harness/commands/watch/environment.cpp sets them.
settings: dict[str, Any] = json.loads(os.environ.get(_SETTINGS, "{}"))
_write = os.write  # Whatever the script patches.


class Process:
    """A fork starts afresh: a loader's worker is no rank, although its parent is."""

    def __init__(self) -> None:
        self.pid = os.getpid()  # Or that of its stand-in, which is the one that the command knows.
        self.descriptor: int | None = None
        self.rank: int | None = None
        self.size = 1
        self.events = 0
        self.collectives = 0
        self.closed = False
        self.follows_lineage = False
        self.on_real_gpu = False  # It has used NCCL, and not what poses as it.


process = Process()


def _after_fork() -> None:
    if process.descriptor is not None:
        os.close(process.descriptor)
    vars(process).update(vars(Process()))
    settings["nested"] = True


os.register_at_fork(after_in_child=_after_fork)


def pass_on(**changes: object) -> None:
    """Changes the settings of the processes that this one starts from now on."""
    inherited = json.loads(os.environ.get(_SETTINGS, "{}")) or settings
    os.environ[_SETTINGS] = json.dumps({**inherited, **changes})


def variable(name: str, default: int) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdigit() else default


def record(event: str, **fields: object) -> None:
    """Unbuffered, so that the trace of a killed process is whole."""
    if process.closed:
        return
    try:
        if process.descriptor is None:
            # Names sort by age, and a process keeps its id across an exec.
            name = f"process-{time.monotonic_ns():020}-{os.getpid()}.trace"
            path = os.path.join(settings["folder"], name)
            process.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            rank = variable("RANK", variable("LOCAL_RANK", settings.get("child", settings["copy"])))
            record("start", format=FORMAT, pid=process.pid, copy=settings["copy"], rank=rank)
        _write(process.descriptor, json.dumps({"event": event, **fields}).encode() + b"\n")
        process.events += 1
    except OSError:  # The command then finds the trace cut off, and gives no verdict.
        process.closed = True


def record_last(event: str, **fields: object) -> None:
    record(event, **fields)
    process.closed = True


def record_failure(error: Exception) -> None:
    """A failure of the probe's own leaves the script running, and the case without a verdict."""
    traceback.print_exception(error)
    record_last("unwatchable", why=f"the probe failed: {error!r}")
    process.follows_lineage = False


def guarded(observer: Callable[..., object]) -> Callable[..., None]:
    """Wraps a hook of the probe, so that an error in it never reaches the script."""

    @functools.wraps(observer)
    def observe(*args: Any, **kwargs: Any) -> None:
        if process.closed:
            return
        try:
            with unobserved():
                observer(*args, **kwargs)
        except Exception as error:
            record_failure(error)

    return observe


def give_up(why: str) -> NoReturn:
    """Ends a process that cannot be watched, where no `except` of the script's can hide it."""
    record_last("unwatchable", why=why)
    os._exit(125)
