"""Tells when a script has saved a checkpoint, and whether a restart reads it.

A checkpoint is what a script writes between two updates, if it has serialized about as many numbers
as it trains. A log or a dump of its options has too few, whatever writes it. torch.save is beneath
torch.distributed.checkpoint, pickle, Lightning and DeepSpeed; only safetensors goes its own way.
"""

import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from rankcheck._probe.digests import trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import after, before, when_imported, wrap
from rankcheck._probe.tensors import local

_DEEPEST = 6  # Of the containers around a saved tensor.
_LONGEST_SAVE_S = 30.0
_POLL_PERIOD_S = 0.005
_SUFFIXES = (".safetensors", ".distcp")
_SIGNATURES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # Zip and pickle.
_CACHES = ("/torchinductor_", "/.triton/")


def _shapes_in(value: object, depth: int = _DEEPEST) -> Iterator[torch.Size]:
    if isinstance(value, Tensor):
        if value.is_floating_point() or value.is_complex():
            yield value.shape
    elif isinstance(value, torch.storage.TypedStorage):  # As pickle hands a tensor to torch.save.
        yield torch.Size([len(value)])
    elif isinstance(value, nn.Module):
        yield from (each.shape for each in value.parameters())
    elif depth > 0 and isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _shapes_in(each, depth - 1)


def _absolute(file: object) -> str | None:
    is_path = isinstance(file, str | bytes | os.PathLike)
    return os.path.realpath(os.fsdecode(file)) if is_path else None  # type: ignore[arg-type]


def _may_hold_tensors(path: str) -> bool:
    if not os.path.isfile(path) or any(part in path for part in _CACHES):
        return False
    with open(path, "rb") as file:
        return path.endswith(_SUFFIXES) or file.read(4).startswith(_SIGNATURES)


class Saves:
    """What this rank has saved since the last update."""

    def __init__(self) -> None:
        self.has_optimizer = False
        self._has_state_dict = False
        self._shapes: list[torch.Size] = []
        self._written: set[str] = set()
        self._writers: set[object] = set()  # One for each call that is serializing now.
        self._background: list[Callable[[], bool]] = []  # Each says whether its work is done.

    def forget(self) -> None:
        self.has_optimizer = self._has_state_dict = False
        self._shapes, self._written = [], set()

    def wait(self) -> None:
        """Waits for saves in other threads, so that no file is half-written."""
        deadline = time.monotonic() + _LONGEST_SAVE_S
        background, self._background = self._background, []
        while self._writers or not all(is_done() for is_done in background):
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_PERIOD_S)

    def files(self) -> list[str]:
        return sorted(filter(_may_hold_tensors, list(self._written)))

    def is_checkpoint(self, trained: list[Tensor]) -> bool:
        """Ranks may share the writing out, and leave frozen weights out."""
        if not self._shapes or not trained:
            return False
        due = sum(local(each).numel() for each in trained) / (2 * trace.process.size)
        largest = max(trained, key=Tensor.numel)
        # A script's predictions can be as large as its model.
        are_weights = self._has_state_dict or any(
            shape in (largest.shape, (largest.numel(),)) for shape in self._shapes
        )
        is_enough = sum(shape.numel() for shape in self._shapes) >= due
        return are_weights and is_enough and bool(self.files())

    def _note_file(self, file: object) -> None:
        if path := _absolute(file):
            self._written.add(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._note_file(arguments[0])
        elif event == "os.rename":  # Of a file, or of the folder that it is in.
            old, new = (_absolute(each) or "" for each in arguments[:2])
            moved = [each for each in list(self._written) if f"{each}/".startswith(f"{old}/")]
            self._written.update(new + each.removeprefix(old) for each in moved)

    @guarded
    def _note_contents(self, value: object) -> None:
        self._shapes += _shapes_in(value)

    def _serialize(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._note_contents(args[0] if args else kwargs.get("tensors"))
        self._writers.add(token := object())
        try:
            return original(*args, **kwargs)
        finally:
            self._writers.discard(token)

    def _started(self, thread: threading.Thread) -> None:
        """A pool's workers and daemons may live as long as the script."""
        target = getattr(thread, "_target", None)
        is_pooled = getattr(target, "__module__", "") == "concurrent.futures.thread"
        if self._has_state_dict and not thread.daemon and not is_pooled:
            self._background.append(lambda: not thread.is_alive())

    def _submit(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        future = original(*args, **kwargs)
        if self._has_state_dict:
            self._background.append(future.done)
        return future

    def install(self) -> None:
        def note_target(
            _tensors: object = None, filename: object = None, *_: Any, **__: Any
        ) -> None:
            self._note_file(filename)

        def watch_safetensors(module: ModuleType) -> None:
            before(module, "save_file", note_target)
            for name in ("save", "save_file"):
                wrap(module, name)(self._serialize)

        sys.addaudithook(self._audit)
        for name in ("_save", "_legacy_save"):
            wrap(torch.serialization, name)(self._serialize)
        before(torch.serialization, "_open_zipfile_writer", self._note_file)
        when_imported("safetensors.torch", watch_safetensors)
        before(nn.Module, "state_dict", lambda *_, **__: setattr(self, "_has_state_dict", True))
        before(torch.optim.Optimizer, "state_dict", lambda *_: setattr(self, "has_optimizer", True))
        after(threading.Thread, "start", self._started)
        wrap(concurrent.futures.ThreadPoolExecutor, "submit")(self._submit)


def watch_reads(files: list[str], marker: Path) -> None:
    """Makes `marker` when one of `files` is read. Unlike a recording, that outlasts a crash."""

    def note(filename: object = None, *_: object, **__: object) -> None:
        if _absolute(filename) in files:
            marker.touch()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_WRONLY:
            note(arguments[0])

    sys.addaudithook(audit)
    when_imported("safetensors.torch", lambda module: before(module, "load_file", note))
