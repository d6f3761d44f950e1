"""Helps the shim to keep a copy of each file that the script overwrites. See rank/shim."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rankcheck._probe.digests import trace
from rankcheck._probe.patching import before, when_imported, wrap

_variables: dict[str, str] = {}  # The shim's, which the script may clear from its environment.


def _with_shim(preloaded: str) -> str:
    shim: str = trace.settings["shim"]
    return preloaded if shim in preloaded else f"{shim}:{preloaded}".rstrip(":")


def _restore_shim() -> None:
    """Starts Python again if a shell script has replaced LD_PRELOAD, as for another allocator."""
    others = os.environ.get("LD_PRELOAD", "")
    is_embedded = sys.argv == [""]
    if _with_shim(others) != others and hasattr(sys, "orig_argv") and not is_embedded:
        os.environ["LD_PRELOAD"] = _with_shim(others)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _watch_safetensors(module: ModuleType) -> None:
    """It renames a new file over the old one by a system call of its own, past the shim."""
    keep = ctypes.CDLL(trace.settings["shim"], use_errno=True).rankcheck_keep_original
    keep.restype = ctypes.c_bool

    def saving(*args: Any, **kwargs: Any) -> None:
        path = args[1] if len(args) > 1 else kwargs["filename"]
        if not keep(os.fsencode(path)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)

    before(module, "serialize_file", saving)


def _watch_children(module: ModuleType) -> None:
    """A child that is given an environment of its own gets the shim all the same."""

    @wrap(module.Popen, "__init__")
    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None:
            given = {os.fsdecode(k): os.fsdecode(v) for k, v in kwargs["env"].items()}
            kwargs["env"] = {**given, **_variables}
            kwargs["env"]["LD_PRELOAD"] = _with_shim(given.get("LD_PRELOAD", ""))
        original(*args, **kwargs)


def _remember_variables() -> None:
    _variables.update(
        {k: v for k, v in os.environ.items() if k.startswith("_RANKCHECK_ORIGINALS_")}
    )


def read_environment() -> None:
    """For a fork that has taken on another process's."""
    _remember_variables()
    ctypes.CDLL(trace.settings["shim"]).rankcheck_read_settings()


def install() -> None:
    _restore_shim()
    _remember_variables()
    when_imported("subprocess", _watch_children)
    when_imported("safetensors", _watch_safetensors)
