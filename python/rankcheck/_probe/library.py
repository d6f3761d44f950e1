"""Calls the C functions of harness/rank/python_bridge.cpp. This module does not import torch."""

import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

_library: ctypes.CDLL


class HarnessError(Exception):
    """rankcheck cannot go on. The message is complete without a traceback."""


def load(path: str) -> None:
    """Throws unless this interpreter has the torch that the library was built for."""
    global _library  # noqa: PLW0603 (a process has one, and global hooks need it)
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        raise HarnessError(f"{sys.executable} has no torch; name another with --python")
    _library = ctypes.CDLL(path)
    call("require_torch", os.fsencode(os.path.dirname(torch.origin)))


def call(name: str, *arguments: object) -> Any:
    """For the functions that answer in JSON. Other threads run meanwhile."""
    function = getattr(_library, f"rankcheck_{name}")
    function.restype = ctypes.c_char_p
    answer = json.loads(function(*arguments))
    if "error" in answer:
        raise HarnessError(answer["error"])
    return answer["value"]


@functools.cache
def reader(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """One of the functions that read a tensor, which are called too often for JSON.

    It keeps the interpreter's lock, so that no other thread frees the tensor meanwhile.
    """
    return ctypes.PYFUNCTYPE(result, *parameters)((f"rankcheck_{name}", _library))


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
