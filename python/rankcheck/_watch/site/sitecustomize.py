"""`watch` and `exec` put this folder first on PYTHONPATH, so every Python process starts here."""

import importlib
import os
import sys


def _startup_module() -> str:
    if sys.hexversion < 0x030B0000:
        return "rankcheck._old_python"
    if "_RANKCHECK_SITE" in os.environ and "_RANKCHECK_WATCH" not in os.environ:
        return "rankcheck._exec.startup"
    return "rankcheck._watch.startup"


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # The script sees the path that it would have had.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    sys.path.insert(0, os.path.normpath(os.path.join(folder, "../../..")))
    try:
        startup = importlib.import_module(_startup_module())
    finally:
        del sys.path[0]
    startup.start()

    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # The one that this file hides.
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        if hasattr(startup, "fork_if_possible"):
            startup.fork_if_possible()


_start()
