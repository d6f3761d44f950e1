"""What every Python process of a watched command does before its script."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from rankcheck._watch import endings, launchers, originals, trace, trials
from rankcheck._watch.patching import when_imported

_LONGEST_SOCKET_PATH = 107


def _before_torch(spec: ModuleSpec | None) -> None:
    try:
        package = os.path.dirname(spec.origin or "") if spec else ""
        importlib.import_module("rankcheck._watch.backend").prepare(package)
    except Exception as error:
        trace.give_up(f"{sys.executable} cannot be watched: {error}")


def _after_torch(_torch: ModuleType) -> None:
    try:
        importlib.import_module("rankcheck._watch.backend").complete()
        importlib.import_module("rankcheck._watch.probe").install()
    except Exception as error:
        trace.give_up(f"{sys.executable} cannot be watched: {error!r}")


def _move_sockets(util: ModuleType) -> None:
    """Its own folder goes only at an orderly exit, and ours in any case."""
    folder = trace.settings["sockets"]
    if len(os.fsencode(f"{folder}/listener-XXXXXXXX")) <= _LONGEST_SOCKET_PATH:
        vars(util)["get_temp_dir"] = lambda: folder


def start() -> None:
    if not trace.settings:
        return
    originals.install()
    if trace.settings["own_hash_seed"]:
        # Ranks that this process starts would otherwise all share its seed.
        os.environ.pop("PYTHONHASHSEED", None)
        trace.pass_on(own_hash_seed=False)
    if not trace.settings["nested"]:
        trace.record("python")
    endings.install()
    trials.install()
    launchers.install()
    for package in ("multiprocessing", "multiprocess"):  # Hugging Face's datasets use the second.
        when_imported(f"{package}.util", _move_sockets)
    if "torch" in sys.modules:
        trace.give_up(f"{sys.executable} imports torch as it starts, before the probe can load")
    when_imported("torch", _after_torch, before=_before_torch)
