"""Tells the user how a build is getting on."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
from collections.abc import Callable, Iterator

VARIABLE = "_RANKCHECK_PROGRESS"

Say = Callable[[str], None]


@contextlib.contextmanager
def reporting() -> Iterator[Say]:
    """A rank's own output is a log, or a test runner's to capture. So a command names a file.

    It prints what is added there, and stops its clocks while the file is locked. The lock also
    lets its other ranks wait in silence. harness/launch/build_progress.h is that side.
    """
    if VARIABLE not in os.environ:
        yield lambda line: print(f"rankcheck: {line}", file=sys.stderr, flush=True)
        return
    with open(os.environ[VARIABLE], "a", errors="replace") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield lambda line: print(line, file=file, flush=True)
