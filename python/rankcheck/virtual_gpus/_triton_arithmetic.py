"""What Triton's interpreter lacks: NVIDIA's mathematical functions, and arithmetic in bfloat16."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from rankcheck._probe.patching import before, when_imported, wrap

_LIBDEVICE = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sqrt", "rsqrt", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "erfinv", "lgamma"),
    *("abs", "floor", "ceil", "trunc", "fmod", "copysign"),
)
_ARITHMETIC = ("unary_op", "binary_op", "ternary_op", "create_fma", "create_fneg")


def _supply_libdevice(interpreter: ModuleType) -> None:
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


def _compute_bfloat16_in_float32(interpreter: ModuleType) -> None:
    """It keeps such a number's bits in an integer, and would compute with that."""
    builder, handle, tl = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl

    def is_narrow(value: Any) -> bool:
        # A comparison's result has its operands' dtype.
        return type(value) is handle and value.dtype.is_bf16() and value.data.itemsize == 2

    def widen(value: Any) -> Any:
        if not is_narrow(value):
            return value
        return handle(torch.tensor(value.data).view(torch.bfloat16).float().numpy(), tl.float32)

    def narrow(value: Any) -> Any:
        if value.data.dtype.kind != "f":
            return value
        return handle(torch.tensor(value.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    def compute(original: Callable[..., Any], /, *args: Any) -> Any:
        result = original(*map(widen, args))
        return narrow(result) if any(map(is_narrow, args)) else result

    for name in _ARITHMETIC:
        if hasattr(builder, name):
            wrap(builder, name)(compute)
    wrap(builder, "create_dot")(lambda original, *args: original(*map(widen, args)))

    @wrap(builder, "cast_impl")
    def cast(original: Callable[..., Any], self: Any, value: Any, dtype: Any) -> Any:
        if dtype.scalar.is_bf16():
            return narrow(original(self, widen(value), tl.float32))
        return original(self, widen(value), dtype)

    def refuse(_self: object, *args: Any) -> None:
        values = (each for arg in args for each in (arg if type(arg) is tuple else [arg]))
        if any(is_narrow(getattr(each, "handle", each)) for each in values):
            raise NotImplementedError("a reduction or an atomic operation in bfloat16")

    before(builder, "create_atomic_rmw", refuse)
    before(interpreter.ReduceScanOpInterface, "apply", refuse)


def complete(interpreter: ModuleType) -> None:
    _supply_libdevice(interpreter)
    _compute_bfloat16_in_float32(interpreter)
