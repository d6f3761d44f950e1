"""Tells the user's code from the libraries', to say where in it something happens."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType

import rankcheck

_MOST_FRAMES = 6
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(rankcheck.__file__) + os.sep
_START_FOLDER = os.getcwd() + os.sep
# A thread that is in one of these may be waiting for other ranks.
_COMMUNICATION = ("/torch/distributed/", "/torch/nn/parallel/", "/torch/autograd/", "/torch/cuda/")
_BLOCKING_CALLS = ("wait", "synchronize")
_LAUNCHER_PACKAGES = ("torch", "accelerate")


@functools.cache
def is_users_file(file: str) -> bool:
    if file.startswith(_PACKAGE) or (file.startswith("<") and file not in ("<string>", "<stdin>")):
        return False
    for marker in ("/site-packages/", "/dist-packages/"):
        if marker in file:  # An installed package is the user's if it is what `python -m` runs.
            main = getattr(sys.modules["__main__"], "__package__", None) or ""
            package = main.partition(".")[0]
            return package not in _LAUNCHER_PACKAGES and f"{marker}{package}/" in file
    if file == "<string>":  # Generated code and multiprocessing's children have this name too.
        return sys.argv[:1] == ["-c"]
    return not file.startswith(_STANDARD_LIBRARY)


def shorten(path: str) -> str:
    return path.removeprefix(_START_FOLDER)


def location(frame: FrameType, line: int | None = None) -> str:
    return f"{shorten(frame.f_code.co_filename)}:{line or frame.f_lineno}"


def outwards(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def user_frames() -> Iterator[FrameType]:
    """Innermost first. Autograd's own threads work for the main one."""
    yield from (frame for frame, _ in outwards(sys._getframe()) if is_users(frame))
    if threading.current_thread() is not threading.main_thread():
        yield from (frame for frame, _ in outwards(main_frame()) if is_users(frame))


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename)


def is_rankcheck_or_standard(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file
    return is_standard or file.startswith(_PACKAGE)


def source() -> str | None:
    """The user's line that has led here."""
    frame = next(user_frames(), None)
    return None if frame is None else location(frame)


def describe(frames: Iterable[tuple[FrameType, int]]) -> dict[str, object]:
    """What an event says of a stack, which is given innermost first."""
    stack = [each for each in frames if not each[0].f_code.co_filename.startswith(_PACKAGE)]
    users = [each for each in stack if is_users(each[0])][:_MOST_FRAMES]
    return {
        "source": location(*users[0]) if users else None,
        "stack": [
            f"{location(frame, line)} in {frame.f_code.co_name}: {_text(frame, line)}".rstrip(": ")
            for frame, line in users
        ],
        "makes_group": any(frame.f_code.co_name == "new_group" for frame, _ in stack),
        "communicating": bool(stack) and _communicates(*stack[0]),
    }


def _text(frame: FrameType, line: int) -> str:
    return linecache.getline(frame.f_code.co_filename, line or 0).strip()


def _communicates(frame: FrameType, line: int) -> bool:
    if any(part in frame.f_code.co_filename for part in _COMMUNICATION):
        return True
    # `work.wait()` and operators are compiled, so they have no frame of their own.
    is_operator = frame.f_code.co_filename.endswith("/torch/_ops.py")
    return is_operator or any(call in _text(frame, line) for call in _BLOCKING_CALLS)
