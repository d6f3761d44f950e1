"""Calls the C functions of harness/rank/python_bridge.cpp. This module does not import torch."""

import ctypes
import functools
import json
from collections.abc import Callable
from typing import Any

from rankcheck._parts import loading
from rankcheck._parts.places import Installation

_library: ctypes.CDLL


class HarnessError(Exception):
    """rankcheck cannot go on. The message is complete without a traceback."""


def load() -> None:
    global _library  # noqa: PLW0603 (a process has one, and global hooks need it)
    _library = loading.load("library", Installation.of_this_package())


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
