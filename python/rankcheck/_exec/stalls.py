"""Says when a rank stands still in a wait for other ranks, so that the command finds deadlocks."""

import inspect
import linecache
import os
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from rankcheck._exec.reports import frames_from, report
from rankcheck._probe.digests import stacks
from rankcheck._probe.patching import wrap
from rankcheck.virtual_gpus import _stand_ins

_POLL_PERIOD_S = 0.5
_IDLE_SHARE = 0.05  # Of a core.

_watched: set[int] = set()  # A fork has none of its parent's threads.


def _waits_for_ranks(frame: FrameType) -> bool:
    """`work.wait()` is compiled, so it has no frame of its own."""
    file = frame.f_code.co_filename
    if "/torch/distributed/checkpoint/" in file:  # It waits for a disk.
        return False
    if "/torch/distributed/" in file or file.endswith("/torch/_ops.py"):
        return True
    return stacks.is_users(frame) and ".wait()" in linecache.getline(file, frame.f_lineno)


def _stall() -> dict[str, object] | None:
    frame, calls = stacks.main_frame(), _stand_ins.blocking_calls()
    if calls is None and (frame is None or not _waits_for_ranks(frame)):
        return None
    # The poser cannot tell in which kind of group the host waits.
    is_on_gpu = calls is not None or torch.version.cuda is None
    return {"frames": frames_from(frame), "is_on_gpu": is_on_gpu, "calls": calls or []}


def _report_stalls() -> None:
    seen: object = None
    reported: object = None
    while True:
        started, cpu_s = time.monotonic(), time.process_time()
        time.sleep(_POLL_PERIOD_S)
        is_idle = time.process_time() - cpu_s < _IDLE_SHARE * (time.monotonic() - started)
        earlier, seen = seen, _stall() if is_idle else None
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
