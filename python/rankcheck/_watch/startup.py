"""What every Python process of a watched command does before its script."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rankcheck._probe.digests import endings, trace
from rankcheck._probe.patching import when_imported
from rankcheck._watch import launchers, originals, trials

_LONGEST_SOCKET_PATH = 107
_SERVED_KEY = os.environ.get("_RANKCHECK_FORK_SERVER")  # See forks/.

_before_import: list[Callable[[], None]] = []


def _before_torch() -> None:
    for each in _before_import:
        each()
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
    except Exception as error:
        trace.give_up(f"{sys.executable} cannot be watched: {error!r}")
    if _SERVED_KEY is None:
        _install_recorder()


def _install_recorder() -> None:
    try:
        from rankcheck._watch import backend, ranks

        backend.count_devices()
        name = (trace.settings["compare"] or {}).get("recorder", "digests")
        recorder = importlib.import_module(f"rankcheck._probe.{name}.recorder")
        recorder.install(ranks.begin_training)
    except Exception as error:
        trace.give_up(f"{sys.executable} cannot be watched: {error!r}")


def _record_from_import_of_torch() -> None:
    """In a fork, torch is there already. The recorder still starts where it would have."""
    original = builtins.__import__
    is_due = True

    def importing(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        nonlocal is_due
        if is_due and name.partition(".")[0] == "torch":
            is_due = False
            if builtins.__import__ is importing:
                builtins.__import__ = original
            _install_recorder()
        return original(name, *args, **kwargs)

    builtins.__import__ = importing


def _move_sockets(util: ModuleType) -> None:
    """Its own folder goes only at an orderly exit, and ours in any case."""
    folder = trace.settings["sockets"]
    if len(os.fsencode(f"{folder}/listener-XXXXXXXX")) <= _LONGEST_SOCKET_PATH:
        vars(util)["get_temp_dir"] = lambda: folder


def start() -> None:
    if not trace.settings:
        return
    trace.process.closed = _SERVED_KEY is not None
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


def fork_if_possible() -> None:
    """Comes after any other `sitecustomize`. The script may then go on in another process."""
    folder = trace.settings.get("forks")
    if folder is None:
        return
    trace.pass_on(forks=None)
    if _SERVED_KEY is not None:
        from rankcheck._watch.forks import server

        server.serve(folder, _SERVED_KEY)
        _record_from_import_of_torch()
        return
    from rankcheck._watch.forks.stand_in import StandIn

    stand_in = StandIn(folder)
    stand_in.hand_over()
    _before_import.append(stand_in.importing_torch)
