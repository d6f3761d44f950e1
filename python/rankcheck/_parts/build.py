"""Compiles parts into the cache, with the CMake project that the installation holds."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rankcheck._parts.places import CACHE_VARIABLE, NEEDS, Parts
from rankcheck._parts.progress import Say
from rankcheck._parts.torch_build import PartsError

_BYTES_PER_JOB = 2 * 2**30
_LOG_LINES = 15
_STEP = re.compile(r"(\[\d+/\d+\]) (?:Building|Linking) .*?([^/ ]+?)(?:\.cpp\.o)?$")
# cmake/prerequisites.cmake words it.
_LACKING = re.compile(r"^ +(- .*)$", re.MULTILINE)


def _jobs() -> int:
    if (given := os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "")).isdigit():
        return max(1, int(given))
    match = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    memory = 1024 * int(match[1]) if match else 0
    # A container sees all of its host's memory. With no limit of its own, the file says "max".
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_JOB))


def _find_tool(name: str, parts: Parts) -> str:
    own = parts.installation.tool_folders
    folders = [*map(str, own), os.path.dirname(sys.executable), *os.get_exec_path()]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise PartsError(f"building needs {name}, which is not on PATH: pip install cmake ninja")


class _Build:
    def __init__(self, parts: Parts, lock: IO[str], say: Say) -> None:
        self._parts, self._lock, self._say = parts, lock, say
        self._tree = parts.folder / "build"
        self._log = parts.folder / "build.log"

    def _cmake(self, *arguments: object) -> None:
        # The compilers hold the lock too, so none that outlives this process meets the next build.
        with (
            self._log.open("a") as log,
            subprocess.Popen(
                [_find_tool("cmake", self._parts), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[self._lock.fileno()],
                env=os.environ | {"NINJA_STATUS": "[%f/%t] ", "DESTDIR": ""},
                text=True,
                errors="replace",
            ) as process,
        ):
            for line in process.stdout or ():
                log.write(line)
                if step := _STEP.match(line):
                    self._say(f"  {step[1]} {step[2]}")
        if process.returncode != 0:
            raise PartsError(self._describe_failure())

    def _describe_failure(self) -> str:
        text = self._log.read_text()
        if lacking := _LACKING.findall(text.partition("rankcheck cannot be built here")[2]):
            remedy = (
                f"Or run `rankcheck build` on a machine like this one, and set {CACHE_VARIABLE}"
            )
            heading = "rankcheck must first compile a part for this torch. That needs:"
            return "\n".join([heading, *lacking, f"{remedy} to a copy of its cache"])
        lines = text.splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines[-_LOG_LINES:]
        return "\n".join(
            [f"the build has failed, and its log is {self._log}", *errors[:_LOG_LINES]]
        )

    def run(self, names: list[str]) -> None:
        parts, share = self._parts, self._parts.installation.share
        cached = [part for part in parts.ready() if part not in names]
        # The tree is large, and may be left from a build that was killed.
        shutil.rmtree(self._tree, ignore_errors=True)
        self._log.unlink(missing_ok=True)
        try:
            self._cmake(
                *("-S", (share / "source").resolve(), "-B", self._tree, "-G", "Ninja"),
                f"-DCMAKE_MAKE_PROGRAM={_find_tool('ninja', parts)}",
                f"-DCMAKE_INSTALL_PREFIX={parts.folder}",
                f"-DPython_EXECUTABLE={sys.executable}",
                "-DRANKCHECK_SCOPE=parts",
                f"-DRANKCHECK_CACHED={';'.join(cached)}",
                f"-DRANKCHECK_HEADERS={share / 'include'}",
                f"-DRANKCHECK_NCCL={parts.installation.settings['nccl']}",
            )
            targets = [f"part-{name}" for name in names]
            self._cmake("--build", self._tree, "--parallel", _jobs(), "--target", *targets)
            for name in names:
                parts.receipt(name).unlink(missing_ok=True)
            for name in names:
                self._cmake("--install", self._tree, "--component", name)
                files = (self._tree / f"install_manifest_{name}.txt").read_text().splitlines()
                relative = [os.path.relpath(each, parts.folder) for each in files]
                parts.receipt(name).write_text("\n".join(relative))
        finally:
            shutil.rmtree(self._tree, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, say: Say) -> Iterator[IO[str]]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process, which is building in {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


def build(parts: Parts, wanted: list[str], say: Say, *, afresh: bool = False) -> None:
    """Builds those that are missing. With `afresh`, also all those that were built before."""
    if afresh and parts.are_installed:
        raise PartsError(
            "the parts for this torch belong to the installation: run `make` or CMake again"
        )
    if not (afresh or parts.missing(wanted)):
        return
    try:
        with _locked(parts.folder, say) as lock:
            due = parts.missing(wanted) + (parts.ready() if afresh else [])
            if not (missing := [part for part in NEEDS if part in due]):
                return
            start = time.monotonic()
            length = "about a minute" if missing == ["virtual-gpus"] else "a few minutes"
            say(
                f"building {', '.join(missing)} for torch {parts.torch.version}. "
                f"This happens once, and takes {length}."
            )
            _Build(parts, lock, say).run(missing)
            say(f"built in {time.monotonic() - start:.0f} s, into {parts.folder}")
    except OSError as error:
        raise PartsError(
            f"cannot build in {parts.folder}: {error.strerror}. "
            f"{CACHE_VARIABLE} names another cache"
        ) from error
