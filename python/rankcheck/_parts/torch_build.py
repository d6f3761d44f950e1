"""Which torch this interpreter would import."""

from __future__ import annotations

import ctypes
import functools
import re
import runpy
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

_OLDEST_TORCH = (2, 11)
_OLDEST_PYTHON = (3, 11)


class PartsError(Exception):
    """A part cannot be had. The message is complete without a traceback."""


class NoTorchError(PartsError):
    pass


@dataclass(frozen=True)
class TorchBuild:
    package: Path
    version: str
    cuda: str | None

    @property
    def library_folders(self) -> list[Path]:
        """conda keeps the libraries in its own lib/, and only links to them from the package."""
        own = (self.package / "lib/libtorch_cpu.so").resolve().parent
        return [own, *sorted(self.package.parent.glob("nvidia/*/lib"))]

    def load(self, library: Path) -> ctypes.CDLL:
        """A part does not say where LibTorch is, so that it serves any copy of the same build."""
        ctypes.CDLL(str(self.package / "lib/libtorch.so"))
        return ctypes.CDLL(str(library))


@functools.cache
def find_torch() -> TorchBuild:
    """Raises PartsError unless there is one that rankcheck supports."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise NoTorchError(f"{sys.executable} has no torch")
    if sys.version_info < _OLDEST_PYTHON:
        found = sys.version.split()[0]
        raise PartsError(f"rankcheck needs Python 3.11 or newer, and {sys.executable} is {found}")
    package = Path(spec.origin).parent
    if not (package / "version.py").is_file():
        raise PartsError(f"Python takes {spec.origin} for torch, and that is not PyTorch")
    facts = runpy.run_path(str(package / "version.py"))
    version = facts["__version__"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TORCH:
        raise PartsError(f"rankcheck needs torch 2.11 or newer, and {package} is {version}")
    return TorchBuild(package, version, facts["cuda"])
