"""Records how a process ends: by returning, by an exception, `sys.exit` or `os._exit`."""

from __future__ import annotations

import atexit
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rankcheck._probe.digests import stacks, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import after, before, when_imported, wrap

_MOST_CHARACTERS = 4000
_LAUNCHER_VARIABLE = re.compile(r"\b((LOCAL_)?RANK|WORLD_SIZE)\b", re.IGNORECASE)

# Each may say why an exception is no failure of the script's.
excuses: list[Callable[[BaseException], str | None]] = []
# These record what is known only at the end.
summaries: list[Callable[[], None]] = []


def describe(error: BaseException) -> dict[str, object]:
    message = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    return {
        "message": message[:_MOST_CHARACTERS],
        "time": time.monotonic(),
        **stacks.describe(reversed(list(traceback.walk_tb(error.__traceback__)))),
    }


def _wants_launcher(error: BaseException) -> bool:
    """Whether the error came from reading a variable that torchrun would have set."""
    if "RANK" in os.environ:
        return False
    if isinstance(error, KeyError):
        return error.args[:1] in [("RANK",), ("LOCAL_RANK",), ("WORLD_SIZE",)]
    frames = traceback.extract_tb(error.__traceback__)
    if any(frame.name == "_get_env_or_raise" for frame in frames):
        return True
    # As `int(os.environ.get("RANK"))` fails, or with "" for a default.
    is_unset = str(error).endswith(("not 'NoneType'", "with base 10: ''"))
    return is_unset and any(_LAUNCHER_VARIABLE.search(frame.line or "") for frame in frames[-1:])


@guarded
def _failed(error: BaseException) -> None:
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        why: str | None = f"{sys.executable} has no torch: run the script with a Python that has"
    else:
        why = next(filter(None, (excuse(error) for excuse in excuses)), None)
    if why is not None:
        trace.record_last("unwatchable", why=why, source=describe(error)["source"])
    else:
        trace.record_last("error", wants_launcher=_wants_launcher(error), **describe(error))


@guarded
def finish(event: str = "finish") -> None:
    if trace.process.rank is not None:
        for summarize in summaries:
            summarize()
    if trace.process.descriptor is not None:
        trace.record_last(event)


def _exiting(status: object = None) -> None:
    """Only notes a failure, since the script may yet catch the SystemExit."""
    if status not in (None, 0) and not trace.process.closed:
        error = sys.exc_info()[1]
        if error is not None and not isinstance(error, SystemExit):
            trace.record("exit", **describe(error))
            return
        message = f"exited with status {status}" if isinstance(status, int) else f"exited: {status}"
        stack = stacks.describe(stacks.outwards(sys._getframe()))
        trace.record("exit", message=message, time=time.monotonic(), **stack)


def _watch_children(module: ModuleType) -> None:
    """multiprocessing's children call no `excepthook`, and may skip `atexit`."""

    @wrap(module.BaseProcess, "_bootstrap")
    def bootstrap(original: Callable[..., int], child: Any, *args: Any, **kwargs: Any) -> int:
        trace.settings["nested"] = True
        if (
            getattr(getattr(child, "_target", None), "__module__", "")
            == "torch.multiprocessing.spawn"
        ):
            trace.settings["child"] = child._args[1]  # Its rank, should it fail before it connects.

        @wrap(child, "run")
        def run(original: Callable[[], None]) -> None:
            try:
                original()
            except SystemExit as leaving:
                if leaving.code not in (None, 0):  # As `mp.spawn` does on any exception.
                    _failed(leaving.__context__ or leaving)
                raise
            except BaseException as error:
                _failed(error)
                raise

        status = original(child, *args, **kwargs)
        finish()
        return status


def install() -> None:
    def exiting_at_once(status: int) -> None:
        _exiting(status)
        if status == 0:
            finish()

    def at_exit() -> None:
        # The script, or a library of its, may have replaced `sys.excepthook`.
        error = getattr(sys, "last_value", None)
        if error is not None:
            _failed(error)
        finish()

    # After the original, so that the log has the error when the command acts.
    after(sys, "excepthook", lambda _kind, error, _frames: _failed(error))
    before(sys, "exit", _exiting)
    before(os, "_exit", exiting_at_once)
    atexit.register(at_exit)
    when_imported("multiprocessing.process", _watch_children)
