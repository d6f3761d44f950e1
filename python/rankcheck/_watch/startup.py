"""What every Python process of a watched command does before its script."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType

from rankcheck._probe.digests import endings, trace
from rankcheck._probe.patching import when_imported
from rankcheck._watch import launchers, originals, trials

_LONGEST_SOCKET_PATH = 107


def _before_torch() -> None:
    try:
        from rankcheck._watch import backend

        backend.prepare()
    except Exception as error:
        trace.give_up(f"{sys.executable} cannot be watched: {error}")


def _after_torch(_torch: ModuleType) -> None:
    try:
        from rankcheck._watch import backend

        backend.complete()  # First, as the virtual GPUs replace names that the others import.
        from rankcheck._watch import ranks, stores

        ranks.install()
        stores.install()
        name = (trace.settings["compare"] or {}).get("recorder", "digests")
        recorder = importlib.import_module(f"rankcheck._probe.{name}.recorder")
        recorder.install(ranks.begin_training)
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
    # It may be what imports torch. The recorder's own hook must then wait until it is whole.
    when_imported("safetensors.torch", lambda _: None)
    if "torch" in sys.modules:
        trace.give_up(f"{sys.executable} imports torch as it starts, before the probe can load")
    when_imported("torch", _after_torch, prepare=_before_torch)
