"""What a Python older than 3.11 does under `watch` or `exec`, in place of their own startup.

A command may well start one for a tool of the system's, which then runs as it would have. If it
imports torch, it ends and the command gives no verdict. Python 3.6 must be able to run this module,
so it imports nothing else of rankcheck's.
"""

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Optional


def _give_up(_torch: object) -> None:
    """As `give_up` does in _probe/digests/trace.py and in _exec/reports.py."""
    pid = os.getpid()
    why = f"rankcheck needs Python 3.11 or newer, and {sys.executable} is {sys.version.split()[0]}"
    events = [{"event": "unwatchable", "pid": pid, "why": why}]
    if "_RANKCHECK_WATCH" in os.environ:
        settings = json.loads(os.environ["_RANKCHECK_WATCH"])
        path, copy = f"{settings['folder']}/process-{pid}.trace", settings["copy"]
        events.insert(0, {"event": "start", "format": 1, "pid": pid, "copy": copy, "rank": copy})
    else:
        path = os.environ["_RANKCHECK_GPU_REPORTS"]
    with open(path, "a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    os._exit(125)


class _TorchRefusal:
    def find_spec(self, name: str, path: object, target: object = None) -> Optional[ModuleSpec]:  # noqa: UP045
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None and spec.loader is not None:
            vars(spec.loader)["exec_module"] = _give_up
        return spec


def start() -> None:
    sys.meta_path.insert(0, _TorchRefusal())
