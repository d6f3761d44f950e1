"""What little Python needs on the stand-ins, where `torch.cuda` is torch's own."""

import atexit
import os
import sys
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from rankcheck._probe.patching import before, wrap

from . import _stand_ins, _triton

_LONGEST_DRAIN_S = 30


def _finish_at_exit() -> None:
    """A GPU is done in no time, but here a rank's last collective may not even have started."""

    def drain(status: int = 0) -> None:
        if status == 0 and not hasattr(sys, "last_value"):
            _stand_ins.drain(_LONGEST_DRAIN_S)

    atexit.register(drain)
    before(os, "_exit", drain)


def _tell_of_timeouts() -> None:
    """torch's watchdog must see a collective end before the group's timeout."""
    for name in ("_new_process_group_helper", "split_group", "set_timeout", "_set_pg_timeout"):
        if hasattr(distributed_c10d, name):
            aliases = [dist] if hasattr(dist, name) else []
            wrap(distributed_c10d, name, *aliases)(_note_timeout)


def _note_timeout(original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    for each in (*args, *kwargs.values()):
        if isinstance(each, timedelta):
            _stand_ins.note_group_timeout(each)
    return original(*args, **kwargs)


def install() -> None:
    # As NVML does, it counts without starting CUDA, so that the process can still fork.
    vars(torch.cuda)["_device_count_nvml"] = _stand_ins.count_visible
    _finish_at_exit()
    _tell_of_timeouts()
    _triton.install()
