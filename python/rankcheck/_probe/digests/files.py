"""Records the files that a rank overwrites, and the checkpoints that it reads.

An audit hook sees how Python opens a file, which tells a log's append from an overwrite. torch and
safetensors write from compiled code, so their entry points are wrapped.
"""

import os
import sys
import time
from typing import Any

import torch

from rankcheck._probe.digests import stacks, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import before, when_imported

_NOT_FILES = ("/dev/", "/proc/", "/sys/")
# Caches. Their files are made again when lost, and ranks write them at once on purpose.
_SCRATCH = ("/__pycache__/", "/torchinductor_", "/.cache/", "/.triton/", "/site-packages/")
_MOST_BEFORE_TRAINING = 64


class Files:
    def __init__(self) -> None:
        self.reads = 0  # Of checkpoints.
        self._locked_in_round: int | None = None
        self._early_accesses = 0

    @guarded
    def _note(self, how: str, file: object) -> None:
        self.reads += how == "read"
        if not isinstance(file, str | bytes | os.PathLike):
            return
        path = stacks.shorten(os.path.realpath(os.fsdecode(file)))
        if path.startswith(_NOT_FILES) or path.endswith(".lock"):
            return
        process = trace.process
        if any(part in f"/{path}" for part in _SCRATCH) or _is_meant_to_race():
            return
        if process.rank is None:  # It may never become one: a loader's worker, say.
            self._early_accesses += 1
            if self._early_accesses > _MOST_BEFORE_TRAINING:
                return
        trace.record(
            "file",
            access=how,
            path=os.fsencode(path).decode(errors="replace"),
            round=process.collectives,
            locked=self._locked_in_round == process.collectives,
            time=time.monotonic(),
            source=stacks.source(),
        )

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if flags & os.O_TRUNC and not flags & os.O_EXCL:
                self._note("write", path)
        elif event == "os.rename":
            self._note("replace", arguments[1])
        elif event in ("fcntl.flock", "fcntl.lockf"):
            self._locked_in_round = trace.process.collectives

    def _observe(self, module: object, name: str, how: str, position: int, keyword: str) -> None:
        def note(*args: object, **kwargs: object) -> None:
            self._note(how, args[position] if len(args) > position else kwargs.get(keyword))

        before(module, name, note)

    def install(self) -> None:
        def opening(file: object, mode: str) -> None:
            if "r" in mode:
                self._note("read", file)

        def watch_safetensors(module: object) -> None:
            self._observe(module, "save_file", "write", 1, "filename")
            self._observe(module, "load_file", "read", 0, "filename")

        sys.addaudithook(self._audit)
        before(torch.serialization, "_open_file_like", opening)
        self._observe(torch.serialization, "_open_zipfile_writer", "write", 0, "name_or_buffer")
        when_imported("safetensors.torch", watch_safetensors)


def _is_meant_to_race() -> bool:
    """`filelock` truncates its lock before it takes it. Accelerate's `save_state`, which all ranks
    must call, has each of them write the same `scaler.pt`.
    """
    return any(
        "/filelock/" in frame.f_code.co_filename or frame.f_code.co_name == "save_accelerator_state"
        for frame, _ in stacks.outwards(sys._getframe())
    )
