"""Tells the command what harness/trace/gpu_reports.h reads. This module does not import torch."""

from __future__ import annotations

import json
import os
import sys
from types import FrameType
from typing import NoReturn

from rankcheck._probe.digests import stacks

_PATH = os.environ["_RANKCHECK_GPU_REPORTS"]
_MOST_FRAMES = 96


def report(event: str, **fields: object) -> None:
    line = json.dumps({"event": event, "pid": os.getpid(), **fields}) + "\n"
    with open(_PATH, "ab", buffering=0) as file:
        file.write(line.encode())


def frames_from(innermost: FrameType | None) -> list[dict[str, object]]:
    return [
        {"file": frame.f_code.co_filename, "line": line or 0, "function": frame.f_code.co_name}
        for frame, line in stacks.outwards(innermost)
        if not stacks.is_rankcheck_or_standard(frame)
    ][:_MOST_FRAMES]


def report_unsupported(what: str) -> None:
    report("unsupported", what=what, call={"frames": frames_from(sys._getframe())})


def give_up(why: str) -> NoReturn:
    """Ends a process that cannot have virtual GPUs, where no `except` of its own can hide it."""
    report("unwatchable", why=why)
    os._exit(125)
