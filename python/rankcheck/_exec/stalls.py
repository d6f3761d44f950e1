"""Says when a rank stands still in a wait for other ranks, so that the command finds deadlocks."""

import inspect
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from rankcheck._exec.reports import frames_from, report
from rankcheck._probe.digests import stacks
from rankcheck._probe.idleness import stays_idle_for
from rankcheck._probe.patching import wrap
from rankcheck.virtual_gpus import _stand_ins, _triton

_POLL_PERIOD_S = 0.5
_WAITING_CALL = re.compile(r"(?<!\bos)\.wait\(\)|store\w*\.(get|wait)\(")

_watched: set[int] = set()  # A fork has none of its parent's threads.


def _waits_for_ranks(frame: FrameType) -> bool:
    """`work.wait()` is compiled, so it has no frame of its own."""
    file = frame.f_code.co_filename
    if "/torch/distributed/checkpoint/" in file:  # It waits for a disk.
        return False
    if "/torch/distributed/" in file or file.endswith("/torch/_ops.py"):
        return True
    line = linecache.getline(file, frame.f_lineno)
    return stacks.is_users(frame) and _WAITING_CALL.search(line) is not None


def _waits_for_threads(frame: FrameType) -> bool:
    """With no deadline, as in `join`, or as an idle worker of a pool."""
    if frame.f_code.co_filename == threading.__file__:
        return frame.f_locals.get("timeout") in (None, -1)
    return frame.f_code.co_filename.endswith("/concurrent/futures/thread.py")


def _stall() -> dict[str, object] | None:
    """Any thread that goes on may yet issue what the others wait for. Daemons do not count."""
    frames = sys._current_frames()
    waiting = []
    for thread in threading.enumerate():
        frame, calls = frames.get(thread.ident or 0), _stand_ins.blocking_calls(thread)
        if calls is not None or (frame and not thread.daemon and _waits_for_ranks(frame)):
            waiting.append((frame, calls))
        elif frame and not thread.daemon and not _waits_for_threads(frame):
            return None
    if not waiting:
        return None
    frame, calls = max(waiting, key=lambda each: each[1] is not None)
    files = {each.f_code.co_filename for each, _ in stacks.outwards(frame)}
    return {
        "frames": frames_from(frame),
        # The poser cannot tell in which kind of group the host waits.
        "is_on_gpu": calls is not None or torch.version.cuda is None,
        "is_in_triton": _triton.__file__ in files,
        "calls": calls or [],
    }


def _report_stalls() -> None:
    seen: object = None
    reported: object = None
    while True:
        earlier, seen = seen, _stall() if stays_idle_for(_POLL_PERIOD_S) else None
        stall = seen if seen == earlier else None
        if stall != reported:
            report("stall", stall=stall)
            reported = stall


def install() -> None:
    signature = inspect.signature(dist.init_process_group)

    @wrap(distributed_c10d, "init_process_group", dist, dist.device_mesh)
    def connect(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        arguments = signature.bind(*args, **kwargs).arguments
        job = f"{arguments.get('init_method') or 'env://'} {os.environ.get('MASTER_PORT') or ''}"
        if arguments.get("store") is not None:
            job = str(os.getppid())
        report("rank", job=job, rank=dist.get_rank(), size=dist.get_world_size())
        if os.getpid() not in _watched:
            _watched.add(os.getpid())
            threading.Thread(target=_report_stalls, name="rankcheck", daemon=True).start()
