"""Gets between a script and the functions that it shuffles with."""

import ctypes
import gc
import random
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.utils import _device, data

from rankcheck._probe.digests import stacks
from rankcheck._probe.patching import when_imported, wrap

# Gets the function's name, the script's line and the new order.
Observer = Callable[[str, str, object], None]

# These shuffle only when the script tells them to.
_ON_REQUEST = ("/pandas/", "/sklearn/", "/datasets/")
_NUMPY_METHODS = ("shuffle", "permutation", "permuted", "choice")


def _report(observer: Observer, shuffler: str, order: object) -> None:
    """Is called by a function that `wrap` has installed."""
    if torch.compiler.is_compiling():
        return
    caller = sys._getframe(2).f_back  # None in a thread that runs nothing else.
    if caller is None:
        return
    if stacks.is_users(caller):
        observer(shuffler, stacks.location(caller), order)
    elif any(part in caller.f_code.co_filename for part in _ON_REQUEST):
        observer(shuffler, stacks.source() or "", order)


def _watch(observer: Observer, owner: object, name: str, label: str, *, first: int = 0) -> None:
    """A function that returns nothing has shuffled its argument number `first` in place."""

    @wrap(owner, name)
    def shuffle(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        order = original(*args, **kwargs)
        in_place = (*args, *kwargs.values())[first : first + 1] if order is None else ()
        _report(observer, label, in_place[0] if in_place else order)
        return order


def _watch_compiled(observer: Observer, kind: type, label: str) -> None:
    """Python refuses to set an attribute of a compiled type, so this edits its dictionary. A
    subclass would not do: NumPy makes generators itself, when it spawns or unpickles them.
    """
    names = [name for name in _NUMPY_METHODS if name in vars(kind)]
    methods = SimpleNamespace(**{name: vars(kind)[name] for name in names})
    for name in names:
        _watch(observer, methods, name, f"{label}.{name}", first=1)
    gc.get_referents(vars(kind))[0].update(vars(methods))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def install(observer: Observer) -> None:
    # `torch.set_default_device` and TorchScript know the function by its identity.
    _device._device_constructors()
    _watch(observer, torch, "randperm", "torch.randperm")
    torch.jit._builtins._register_builtin(torch.randperm, "aten::randperm")

    @wrap(data.DistributedSampler, "__iter__")
    def iterate(original: Callable[[Any], Iterator[int]], sampler: Any) -> Iterator[int]:
        order = list(original(sampler))
        if sampler.shuffle:
            _report(observer, "DistributedSampler", order)
        return iter(order)

    for name in ("shuffle", "sample"):
        _watch(observer, random.Random, name, f"random.{name}", first=1)
        setattr(random, name, getattr(vars(random)["_inst"], name))

    def watch_numpy(module: ModuleType) -> None:
        for name in ("shuffle", "permutation", "choice"):
            _watch(observer, module, name, f"numpy.random.{name}")
        for name in ("Generator", "RandomState"):
            _watch_compiled(observer, getattr(module, name), f"numpy.random.{name}")

    when_imported("numpy.random", watch_numpy)
