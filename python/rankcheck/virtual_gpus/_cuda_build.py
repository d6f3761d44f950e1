"""What little Python needs on the stand-ins, where `torch.cuda` is torch's own."""

import atexit
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from rankcheck._probe.patching import before, when_imported, wrap

from . import _stand_ins
from ._runtime import operators

_LONGEST_DRAIN_S = 30


def _finish_at_exit() -> None:
    """A GPU is done in no time, but here a rank's last collective may not even have started."""

    def drain(status: int = 0) -> None:
        if status == 0 and not hasattr(sys, "last_value"):
            _stand_ins.drain(_LONGEST_DRAIN_S)

    atexit.register(drain)
    before(os, "_exit", drain)


def _on_host(value: object) -> object:
    is_on_gpu = isinstance(value, torch.Tensor) and value.is_cuda
    return operators.on_host(value.detach()) if is_on_gpu else value  # type: ignore[attr-defined]


def _interpret_in_place(interpreter: ModuleType) -> None:
    """It would copy whole storages out and back, over what other streams have written meanwhile."""

    @wrap(interpreter.GridExecutor, "__call__")
    def run(original: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            with _stand_ins.unobserved():
                torch.cuda.current_stream().synchronize()
                options = {name: _on_host(value) for name, value in kwargs.items()}
                return original(kernel, *map(_on_host, args), **options)
        except interpreter.InterpreterError as error:
            name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
            operators.unsupported(
                f"the Triton kernel {name}, which its interpreter fails on: {error}"
            )


def _skip_tuning(autotuner: ModuleType) -> None:
    autotuner.Autotuner._bench = lambda *_, **__: [1.0] * 3


def _refuse_compiling(driver: ModuleType) -> None:
    vars(driver)["libcuda_dirs"] = lambda: operators.unsupported("Triton's compiler")


def install() -> None:
    # As NVML does, it counts without starting CUDA, so that the process can still fork.
    vars(torch.cuda)["_device_count_nvml"] = _stand_ins.count_visible
    _finish_at_exit()
    when_imported("triton.runtime.interpreter", _interpret_in_place)
    when_imported("triton.runtime.autotuner", _skip_tuning)
    when_imported("triton.backends.nvidia.driver", _refuse_compiling)
