"""Triton's kernels on the stand-ins: they run in its interpreter, and never in its compiler."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeGuard

import torch
from torch import Tensor

from rankcheck._probe.patching import when_imported, wrap

from . import _stand_ins, _triton_arithmetic
from ._runtime import operators


def _is_on_gpu(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.is_cuda


def _on_host(value: object) -> Any:
    return operators.on_host(value.detach()) if _is_on_gpu(value) else value


def _bytes_of(tensor: Tensor) -> Tensor:
    host: Tensor = _on_host(tensor).clone(memory_format=torch.contiguous_format)
    return host.view(-1).view(torch.uint8)


def _interpret_in_place(interpreter: ModuleType) -> None:
    """It would copy whole storages out and back, over what other streams have written meanwhile.

    A kernel does not declare which arguments it writes, so those are the ones that it changes.
    """

    @wrap(interpreter.GridExecutor, "__call__")
    def run(original: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> None:
        name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        tensors = [each.detach() for each in given if each.is_cuda]
        if not tensors:  # The program itself wants the interpreter.
            original(kernel, *args, **kwargs)
            return
        if any(each.is_cpu and each.numel() > 0 and not each.is_pinned() for each in given):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if torch.cuda.is_current_stream_capturing():
            operators.unsupported(f"the Triton kernel {name} in a CUDA graph")
        with _stand_ins.unobserved():
            torch.cuda.current_stream().synchronize()
            earlier = [(each, _bytes_of(each)) for each in tensors]
            options = {key: _on_host(value) for key, value in kwargs.items()}
            try:
                original(kernel, *map(_on_host, args), **options)
            except interpreter.InterpreterError as error:
                operators.unsupported(
                    f"the Triton kernel {name}, which its interpreter fails on: {error}"
                )
            written = [each for each, old in earlier if not _bytes_of(each).equal(old)]
        operators.note_finished_kernel(kernel.fn.__name__, tensors, written)


def _skip_tuning(autotuner: ModuleType) -> None:
    autotuner.Autotuner._bench = lambda *_, **__: [1.0] * 3


def _refuse_compiling(driver: ModuleType) -> None:
    vars(driver)["libcuda_dirs"] = lambda: operators.unsupported("Triton's compiler")


def install() -> None:
    when_imported("triton.runtime.interpreter", _interpret_in_place)
    when_imported("triton.runtime.interpreter", _triton_arithmetic.complete)
    when_imported("triton.runtime.autotuner", _skip_tuning)
    when_imported("triton.backends.nvidia.driver", _refuse_compiling)
