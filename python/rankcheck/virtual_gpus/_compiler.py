"""`torch.compile` on the virtual GPUs: it wraps a model as usual, and the model runs eagerly."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from ._runtime import operators

# These call `torch.compile` only to trace a function of the caller's, such as flex attention's
# `score_mod`. They make no kernels, and their gradients are wrong without the trace.
_TRACING_MODULES = ("torch.nn.attention.", "torch._higher_order_ops.")


def _with_dynamo(traced: Callable[..., Any], module: str) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        dynamo: Any = torch._dynamo
        # The other errors are about the traced function, and a real GPU would have them too.
        internal = (dynamo.exc.InternalTorchDynamoError, dynamo.exc.BackendCompilerFailed)
        try:
            with dynamo.config.patch(disable=False):
                return traced(*args, **options)
        except (*internal, AssertionError) as error:
            headline = str(error).strip().partition("\n")[0]
            operators.unsupported(f"this call of {module}: {headline}")

    return call


def install() -> None:
    # Compiling would make Triton kernels. Dynamo, which is slow to import, reads this then.
    os.environ["TORCH_COMPILE_DISABLE"] = "1"
    original: Callable[..., Any] = torch.compile

    @functools.wraps(original)
    def compile_eagerly(model: Any = None, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if model is not None and options.get("fullgraph") and caller.startswith(_TRACING_MODULES):
            return _with_dynamo(original(model, **options), caller)
        # With `fullgraph`, torch raises an error if it has compiled nothing.
        return original(model, **options | {"fullgraph": False})

    vars(torch).update(compile=compile_eagerly)
