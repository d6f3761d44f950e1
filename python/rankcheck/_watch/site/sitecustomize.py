"""`watch` and `exec` put this folder first on PYTHONPATH, so every Python process starts here."""

import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # The script sees the path that it would have had.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    sys.path.insert(0, os.path.normpath(os.path.join(folder, "../../..")))
    try:
        is_exec = "_RANKCHECK_SITE" in os.environ and "_RANKCHECK_WATCH" not in os.environ
        startup = importlib.import_module(f"rankcheck._{'exec' if is_exec else 'watch'}.startup")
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
        if not is_exec:
            startup.fork_if_possible()


_start()
