"""What little Python needs on the stand-ins, where `torch.cuda` is torch's own."""

import atexit
import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.utils._python_dispatch import _disable_current_modes

from rankcheck._probe.patching import before, when_imported, wrap

from . import _stand_ins, _triton
from ._runtime import operators

_LONGEST_DRAIN_S = 30
_NAP_S = 0.01
_MOST_NAPS = 200


def _let_autograd_rest() -> None:
    """Its threads free a pass's Python objects after `backward` has returned, and abort the process
    if Python has ended by then. On a few busy cores, they can be that late.
    """
    for _ in range(_MOST_NAPS):
        time.sleep(_NAP_S)
        with contextlib.suppress(OSError):  # A thread has just ended.
            states = (each.read_text() for each in Path("/proc/self/task").glob("*/stat"))
            if not any(re.search(r"\(pt_autograd.*\) R", each) for each in states):
                return


def _finish_at_exit() -> None:
    """A GPU is done in no time, but here a rank's last collective may not even have started."""

    def drain(status: int = 0) -> None:
        if status == 0 and not hasattr(sys, "last_value"):
            _stand_ins.drain(_LONGEST_DRAIN_S)

    atexit.register(drain)
    atexit.register(_let_autograd_rest)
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


def _replace_kernels(operator_names: Iterable[str]) -> None:
    for each in operator_names:
        name, _, overload = each.partition(".")
        operators.replace_extensions_kernel(name, overload)


def _run_extensions_on_host() -> None:
    """FSDP's operators have kernels for the CPU too, and so do those of such as torchvision."""
    all_names = torch._C._dispatch_get_all_op_names
    _replace_kernels(each for each in all_names() if each.startswith("fsdp::"))

    @wrap(type(torch.ops), "load_library")
    def load(original: Callable[..., None], /, *args: object, **kwargs: object) -> None:
        earlier = set(all_names())
        original(*args, **kwargs)
        _replace_kernels(set(all_names()) - earlier)


def _note_saving(storage: Any) -> None:
    if storage.device.type == "cpu" and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        with _disable_current_modes():
            operators.note_saving(storage)


def _skip_annotations(annotations: ModuleType) -> None:
    """They label a graph's kernels for the profiler, and torch does without on an older driver."""
    vars(annotations)["_probe_tools_id"] = lambda: False


def install() -> None:
    # As NVML does, it counts without starting CUDA, so that the process can still fork.
    vars(torch.cuda)["_device_count_nvml"] = _stand_ins.count_visible
    _finish_at_exit()
    _tell_of_timeouts()
    _run_extensions_on_host()
    before(torch.serialization, "location_tag", _note_saving)
    _triton.install()
    when_imported("torch.cuda._graph_annotations", _skip_annotations)
