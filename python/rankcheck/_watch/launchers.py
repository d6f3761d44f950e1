"""Notices a command that starts its own ranks, although rankcheck started a copy for each."""

from __future__ import annotations

import os
import sys
import time
from types import ModuleType
from typing import Any, NoReturn

from rankcheck._probe.digests import trace
from rankcheck._probe.patching import before, when_imported

_PROGRAMS = ("torchrun", "accelerate", "accelerate-launch", "deepspeed", "fabric")
_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
    "accelerate.commands.accelerate_cli",
)
_CONNECTORS = {
    "lightning.fabric.connector": "_Connector",
    "lightning_fabric.connector": "_Connector",
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
}


def wait_to_be_killed(event: str, **fields: object) -> NoReturn:
    trace.record_last(event, **fields)
    while True:
        time.sleep(60)


def leave_if_surplus() -> None:
    """All copies but the first end here."""
    if trace.settings["copy"] > 0:
        wait_to_be_killed("surplus")


def drop_launcher(**variables: object) -> None:
    """Goes on as if no launcher had started this process. `variables` keep a value."""
    given = trace.settings["variables"]
    if not given or trace.process.rank is not None:
        return
    leave_if_surplus()
    for name, value in given.items():
        if os.environ.get(name) != value:  # It is the script's own by now.
            continue
        if name in variables:
            os.environ[name] = str(variables[name])
        elif not name.startswith("MASTER_"):  # A script's `setdefault` has counted on those.
            del os.environ[name]
    trace.settings["variables"] = {}
    trace.pass_on(variables={})


def _watch_spawn(module: ModuleType) -> None:
    def spawning(fn: object, args: object = (), nprocs: int = 1, *_: object, **__: object) -> None:
        drop_launcher(WORLD_SIZE=nprocs)

    before(module, "start_processes", spawning)


def _is_reference() -> bool:
    """This is the run on one rank that `compare` holds the ranks against."""
    changes_layout = (trace.settings["compare"] or {}).get("changes_layout", False)
    return bool(changes_layout) and trace.variable("WORLD_SIZE", 0) == 1


def _watch_lightning(module: ModuleType) -> None:
    connector = getattr(module, _CONNECTORS[module.__name__], None)
    if not hasattr(connector, "_choose_and_init_cluster_environment"):
        return

    def choosing(self: Any) -> None:
        if _is_reference():
            self._parallel_devices = self._parallel_devices[:1]
        strategy = self._strategy_flag
        method = strategy if isinstance(strategy, str) else getattr(strategy, "_start_method", "")
        spawns = any(word in method for word in ("spawn", "fork", "notebook"))
        ranks = len(self._parallel_devices) * self._num_nodes_flag
        if spawns or ranks != trace.variable("WORLD_SIZE", ranks):
            drop_launcher()

    before(connector, "_choose_and_init_cluster_environment", choosing)


def install() -> None:
    words = getattr(sys, "orig_argv", [])
    module = words[words.index("-m") + 1] if sys.argv[:1] == ["-m"] and "-m" in words else None
    if module in _MODULES or os.path.basename(sys.argv[0]) in _PROGRAMS:
        drop_launcher()
    when_imported("torch.multiprocessing.spawn", _watch_spawn)
    for name in _CONNECTORS:
        when_imported(name, _watch_lightning)
