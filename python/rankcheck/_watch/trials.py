"""Without --ranks, stops a script that comes to train alone although it may run on several ranks.

The command then starts it again: see harness/commands/watch/choice_of_ranks.h.
"""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rankcheck._probe.digests import stacks, trace
from rankcheck._probe.patching import before
from rankcheck._watch import launchers

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"
# These read a rank for their logs, also in a script that has no use for a launcher.
_LOGGERS = ("/torch/", "/transformers/", "/wandb/")
_SPAWNERS = {"spawn", "start_processes", "Process"}


@dataclass
class _State:
    is_on: bool = False
    has_launcher: bool = False  # It was given a launcher's variables.
    has_looked: bool = False  # For those.
    has_written: bool = False  # A file or a folder, which its next start will find.


_state = _State()


def _callers() -> list[str]:
    """Their files, innermost first, with "" for the user's."""
    frames = (frame for frame, _ in stacks.outwards(sys._getframe()))
    return [
        "" if stacks.is_users(each) else each.f_code.co_filename
        for each in frames
        if not stacks.is_rankcheck_or_standard(each)
    ]


def _looking_up(_environment: object, name: str) -> None:
    if name not in _RANK_VARIABLES and name != _TORCHRUN_VARIABLE:
        return
    files = _callers()
    # Lightning goes by its `devices`, and starts that many ranks itself.
    if files and not any("lightning" in file for file in files):
        is_for_log = name != _TORCHRUN_VARIABLE and any(part in files[0] for part in _LOGGERS)
        _state.has_looked |= not is_for_log


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    creates = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)
    if creates and _state.is_on and "__pycache__" not in str(arguments[0]):
        _state.has_written |= not any("/torch/" in file for file in _callers())


def _names_in(code: ast.AST) -> set[str]:
    nodes = list(ast.walk(code))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def _joins_others() -> bool:
    """The script may make a process group, itself or by the user's functions that it names, and it
    starts no processes for that.
    """
    names: set[str] = set()
    uses: defaultdict[str, set[str]] = defaultdict(set)  # By function or class.
    for key, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not (isinstance(file, str) and file.endswith(".py") and stacks.is_users_file(file)):
            continue
        code = ast.parse("".join(linecache.getlines(file)))
        if key == "__main__":
            names = _names_in(code)
        for node in code.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                uses[node.name] |= _names_in(node)
    while named := names & uses.keys():
        names.update(*(uses.pop(name) for name in named))
    return "init_process_group" in names and not names & _SPAWNERS


def training_alone(*, has_one_gpu: bool) -> None:
    """Returns if the script is to go on."""
    if not _state.is_on or trace.settings["nested"]:
        return
    _state.is_on = False
    joins_others = _joins_others()
    if not (_state.has_launcher or _state.has_looked or joins_others):
        return
    if has_one_gpu:
        trace.give_up(
            "the script can run on several ranks, but there is one GPU: pass --backend virtual to "
            "test that, or --ranks 1"
        )
    if _state.has_launcher and joins_others:
        trace.give_up(
            "the script has code for several ranks, but trains in one process even under a "
            "launcher: pass --ranks 2 and the option that turns that code on, or --ranks 1"
        )
    launchers.wait_to_be_killed("alone", has_written=_state.has_written)


def install() -> None:
    _state.has_launcher = bool(trace.settings["variables"])
    _state.is_on = trace.settings["on_trial"] and (_state.has_launcher or "RANK" not in os.environ)
    if not _state.is_on:
        return
    sys.addaudithook(_audit)
    before(type(os.environ), "__getitem__", _looking_up)
