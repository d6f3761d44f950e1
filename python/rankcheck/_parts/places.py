"""Where the parts for a torch are, or will be. Nothing here writes a file."""

from __future__ import annotations

import filecmp
import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankcheck._parts.torch_build import TorchBuild

CACHE_VARIABLE = "RANKCHECK_CACHE"

# As in cmake/parts.cmake, each with those that it links.
NEEDS = {
    "virtual-gpus": (),
    "library": ("virtual-gpus",),
    "reference": ("virtual-gpus", "library"),
    "validator": ("virtual-gpus", "library"),
}


@dataclass(frozen=True)
class Installation:
    """A build tree, what `cmake --install` makes of one, or the package's folder from a wheel."""

    prefix: Path

    @staticmethod
    def of_this_package() -> Installation:
        package = Path(__file__).absolute().parent.parent
        is_wheels_top = (package / "share/rankcheck").is_dir()
        return Installation(package if is_wheels_top else package.parents[3])

    @property
    def share(self) -> Path:
        return self.prefix / "share/rankcheck"

    @property
    def without_torch(self) -> Path:
        """The folder of the libraries that serve every torch."""
        return self.prefix / "lib/rankcheck"

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """As cmake/installation.cmake has written them."""
        return dict(json.loads((self.share / "installation.json").read_bytes()))

    @property
    def tool_folders(self) -> list[Path]:
        """Where the cmake and ninja are that were installed along with rankcheck."""
        if python := self.settings["python"]:
            return [Path(python).parent]
        packages = self.prefix.parent
        # `pip install --target` puts programs beside the packages, and every other way above them.
        top = packages.parents[2] if packages.match("lib*/python3*/*-packages") else packages
        return [packages / "cmake/data/bin", top / "bin"]

    def has_parts_for(self, torch: TorchBuild) -> bool:
        """`make` and CMake compile them all at once, for the torch that they find."""
        own = self.settings["torch"]
        # conda gives its CPU and CUDA builds the same version.
        if (own["version"], own["cuda"]) != (torch.version, torch.cuda or ""):
            return False
        original = Path(own["package"], "version.py")  # Its programs load that copy of LibTorch.
        return original.is_file() and filecmp.cmp(original, torch.package / "version.py")


def _cache() -> Path:
    if named := os.environ.get(CACHE_VARIABLE):
        return Path(named).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "rankcheck/parts"


def _cache_key(installation: Installation, torch: TorchBuild) -> str:
    """It leaves out paths and times, so a cache serves a new environment with the same packages."""
    digest = hashlib.sha256((installation.share / "sources.sha256").read_bytes())
    # Machines that share a home folder may have different systems.
    system = (os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))
    digest.update(f"{system} {installation.settings['nccl']}".encode())
    digest.update((torch.package / "version.py").read_bytes())
    # Two builds of one commit, as from PyPI and from conda, differ in little but their libraries.
    for library in sorted(torch.package.glob("lib/libtorch*.so")):
        digest.update(f"{library.name} {library.stat().st_size}".encode())
    return f"torch-{torch.version}-{digest.hexdigest()[:16]}"


@dataclass(frozen=True)
class Parts:
    """Those of one release of rankcheck, for one build of torch."""

    installation: Installation
    torch: TorchBuild

    @functools.cached_property
    def are_installed(self) -> bool:
        return self.installation.has_parts_for(self.torch)

    @functools.cached_property
    def folder(self) -> Path:
        """It has lib/ and libexec/, as an installation does."""
        if self.are_installed:
            return self.installation.prefix
        return _cache() / _cache_key(self.installation, self.torch)

    def receipt(self, part: str) -> Path:
        """It lists the part's files, and is written after them."""
        return self.folder / f"{part}.built"

    def _is_whole(self, part: str) -> bool:
        try:
            names = self.receipt(part).read_text().splitlines()
            return all((self.folder / name).exists() for name in names)
        except OSError:  # If the cache is not ours to read, the build will say so.
            return False

    def missing(self, wanted: list[str]) -> list[str]:
        """Of these and all that they need, in an order in which they can be built."""
        if self.are_installed:
            return []
        needed = {each for part in wanted for each in (part, *NEEDS[part])}
        return [part for part in NEEDS if part in needed and not self._is_whole(part)]

    def ready(self) -> list[str]:
        return [part for part in NEEDS if not self.missing([part])]
