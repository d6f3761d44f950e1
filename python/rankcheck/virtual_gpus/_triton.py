"""Triton's kernels on the stand-ins: they run in its interpreter, and never in its compiler."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeGuard

import torch
from torch import Tensor

from rankcheck._probe.patching import when_imported, wrap

from . import _stand_ins
from ._runtime import operators

_LIBDEVICE = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sqrt", "rsqrt", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "erfinv", "lgamma"),
    *("abs", "floor", "ceil", "trunc", "fmod", "copysign"),
)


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
        tensors = [each.detach() for each in (*args, *kwargs.values()) if _is_on_gpu(each)]
        with _stand_ins.unobserved():
            torch.cuda.current_stream().synchronize()
            earlier = [(each, _bytes_of(each)) for each in tensors]
            options = {name: _on_host(value) for name, value in kwargs.items()}
            try:
                original(kernel, *map(_on_host, args), **options)
            except interpreter.InterpreterError as error:
                name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
                operators.unsupported(
                    f"the Triton kernel {name}, which its interpreter fails on: {error}"
                )
            written = [each for each, old in earlier if not _bytes_of(each).equal(old)]
        operators.note_finished_kernel(kernel.fn.__name__, tensors, written)


def _supply_libdevice(interpreter: ModuleType) -> None:
    """The interpreter lacks NVIDIA's library of mathematical functions. torch has most of them."""

    def on_arrays(function: Callable[..., Tensor]) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            like = next(each for each in operands if hasattr(each, "handle"))
            values = (each.handle.data if hasattr(each, "handle") else each for each in operands)
            result = function(*(torch.tensor(getattr(each, "value", each)) for each in values))
            data = result.numpy().astype(like.handle.data.dtype)
            return type(like)(interpreter.TensorHandle(data, like.handle.dtype), like.type)

        return call

    def supply(libdevice: ModuleType) -> None:
        vars(libdevice).update({name: on_arrays(getattr(torch, name)) for name in _LIBDEVICE})

    when_imported("triton.language.extra.libdevice", supply)
    when_imported("triton.language.extra.cuda.libdevice", supply)


def _skip_tuning(autotuner: ModuleType) -> None:
    autotuner.Autotuner._bench = lambda *_, **__: [1.0] * 3


def _refuse_compiling(driver: ModuleType) -> None:
    vars(driver)["libcuda_dirs"] = lambda: operators.unsupported("Triton's compiler")


def install() -> None:
    when_imported("triton.runtime.interpreter", _interpret_in_place)
    when_imported("triton.runtime.interpreter", _supply_libdevice)
    when_imported("triton.runtime.autotuner", _skip_tuning)
    when_imported("triton.backends.nvidia.driver", _refuse_compiling)
