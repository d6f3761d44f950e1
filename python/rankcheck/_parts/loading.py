"""Loads a part into this process, which is about to use it with its torch."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from pathlib import Path

from rankcheck._parts import progress
from rankcheck._parts.places import Installation, Parts
from rankcheck._parts.torch_build import PartsError, find_torch

_LIBRARIES = {"virtual-gpus": "librankcheck_gpus.so", "library": "librankcheck.so"}


def _build_elsewhere(parts: Parts, part: str) -> None:
    """In a process that is not watched, as `compare` would take back each file that it writes."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == progress.VARIABLE or not name.startswith(("_RANKCHECK_", "LD_PRELOAD"))
    }
    path = [parts.installation.share / "python", parts.torch.package.parent]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
    command = [sys.executable, "-P", "-m", "rankcheck._parts", str(parts.installation.prefix), part]
    # `watch` would put its shim back into the environment of a `subprocess`.
    readable, writable = os.pipe()
    with open(readable, "rb") as output:
        with open(writable, "wb"):
            to_output = (os.POSIX_SPAWN_DUP2, writable, 1)
            child = os.posix_spawn(sys.executable, command, environment, file_actions=[to_output])
        lines = output.readlines()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise PartsError(f"the build of {part} has ended with status {status}")
    if error := json.loads(lines[-1]).get("error"):
        raise PartsError(error)


def require(part: str, installation: Installation) -> Path:
    """Returns the part's library, and builds that first if need be."""
    parts = Parts(installation, find_torch())
    if parts.missing([part]):
        _build_elsewhere(parts, part)
    return parts.folder / "lib" / _LIBRARIES[part]


def load(part: str, installation: Installation) -> ctypes.CDLL:
    return find_torch().load(require(part, installation))
