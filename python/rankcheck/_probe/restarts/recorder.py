"""Counts the updates, agrees with the other ranks on where the checkpoint is, and stops."""

import contextlib
import json
import os
import random
import time
from collections.abc import Callable, MutableMapping
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.digests import endings, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import before, when_imported
from rankcheck._probe.restarts import state
from rankcheck._probe.restarts.checkpoints import Saves, watch_reads
from rankcheck._probe.restarts.passes import Passes
from rankcheck._probe.restarts.settings import Settings
from rankcheck._probe.restarts.updates import Updates
from rankcheck._probe.sketches import conditions
from rankcheck._probe.sketches.pieces import Piece, overwrite
from rankcheck._probe.steps import Step, StepHooks, parameters_of
from rankcheck._probe.tensors import local

_LONGEST_WAIT_FOR_PEERS_S = 30.0
_POLL_PERIOD_S = 0.01


class _Recorder:
    def __init__(self, settings: Settings, begin_training: Callable[[], None]) -> None:
        self._settings = settings
        self._folder = Path(trace.settings["folder"])
        self._begin_training = begin_training
        self._models = state.Models()
        self._passes = Passes(self._models, self._begin_work)
        self._updates = Updates(self._models)
        self._saves = Saves()
        self._first = settings.first_update
        self._count = 0  # Of the updates that have begun.
        # By the first parameter, which outlives an optimizer.
        self._steps: MutableMapping[Tensor, int] = WeakIdKeyDictionary()
        self._stepped: list[Optimizer] = []  # In the last update.
        self._to_nudge: list[Tensor] = []
        self._checkpoint: dict[str, object] = {}
        self._own_seed = 0

    def install(self) -> None:
        conditions.seed(self._settings.seed)
        self._own_seed = torch.initial_seed()
        when_imported("numpy.random.bit_generator", self._seed_fresh_generators)
        if self._first is None:
            self._saves.install()
        if self._settings.checkpoint_files:
            watch_reads(self._settings.checkpoint_files, self._folder / "has-read")
        self._passes.is_recording = self._first == 0
        self._passes.install()
        before(nn.Module, "state_dict", self._models.note_use)
        StepHooks(self, records="outermost")
        endings.summaries.append(self._ran_out)

    def _seed_fresh_generators(self, module: ModuleType) -> None:
        """`default_rng()` with no seed takes one from here."""
        vars(module)["randbits"] = random.Random(self._own_seed).getrandbits

    def _begin_work(self) -> None:
        self._begin_training()
        self._announce_checkpoint()

    def _announce_checkpoint(self) -> None:
        """Often one rank saves. It says so ahead of its next pass, which the others wait for."""
        if self._first is not None:
            return
        self._saves.wait()
        trained = [each for optimizer in self._stepped for each in parameters_of(optimizer)]
        is_wanted = self._saves.has_optimizer or not self._settings.needs_optimizer
        if is_wanted and self._saves.is_checkpoint(trained):
            self._checkpoint = {"has_saved": True}
            with contextlib.suppress(FileExistsError):  # A link is made at once, with its contents.
                (self._folder / "saved-after").symlink_to(str(self._count))

    def _look_for_checkpoint(self) -> None:
        self._announce_checkpoint()
        link = self._folder / "saved-after"
        if link.is_symlink() and int(os.readlink(link)) <= self._count:
            self._first = self._count
            files, has_optimizer = self._saves.files(), self._saves.has_optimizer
            self._checkpoint |= {"files": files, "has_optimizer": has_optimizer}
        self._saves.forget()

    @guarded
    def begin(self, step: Step) -> None:
        parameters = parameters_of(step.optimizer)
        has_passes = self._passes.count > 0
        if not parameters or (step.is_idle and not has_passes):
            return
        self._begin_training()
        number = self._steps.get(parameters[0], 0)
        self._steps[parameters[0]] = number + 1
        with torch.no_grad():
            if has_passes or not self._stepped or step.optimizer in self._stepped:
                self._begin_update(step, number)
            self._stepped.append(step.optimizer)
            if self._updates.records:
                self._updates.add(step)
        if self._settings.nudge and self._count == self._first:
            self._to_nudge = parameters
        if len(self._updates.records) == self._settings.updates:
            self._stop()

    def _begin_update(self, step: Step, number: int) -> None:
        if self._first is None:
            self._look_for_checkpoint()
        if self._first is None and number >= self._settings.most_steps:
            self._stop()
        passes = self._passes.take()
        if self._first is not None and self._count >= self._first:
            self._updates.begin(step, number, passes)
        self._count += 1
        self._stepped = []
        self._passes.is_recording = self._first is not None and self._count >= self._first

    @guarded
    def finish(self) -> None:
        def nudged(values: Tensor, pattern: Tensor) -> Tensor:
            return values * (1 + self._settings.nudge * pattern)

        for parameter in self._to_nudge:
            own = local(parameter).detach()
            overwrite(Piece.whole("", own.shape), own, 0, nudged)
        self._to_nudge = []

    def _ran_out(self) -> None:
        self._announce_checkpoint()
        self._write(ran_out=True, forecasts={})

    def _write(self, **fields: object) -> None:
        dtypes = self._updates.dtypes | self._passes.autocast | {torch.float32}
        roundoff = max(torch.finfo(each).eps / 2 for each in dtypes)
        files = {
            "recording": {"tensors": self._updates.pieces, "roundoff": roundoff},
            "restart": {
                "updates": self._updates.records,
                "updates_before": self._count - len(self._updates.records),
                "sets_seed": torch.initial_seed() != self._own_seed,
                **self._checkpoint,
                **fields,
            },
        }
        for name, contents in files.items():
            (self._folder / f"{name}-{trace.process.rank}.json").write_text(json.dumps(contents))

    def _stop(self) -> None:
        """Ends the process at once. An exception would let a `finally` save another checkpoint."""
        endings.summaries.remove(self._ran_out)
        self._write(forecasts=state.forecasts(self._updates.optimizers))
        # A peer may still be in a collective that this rank has completed.
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_PEERS_S
        while len(list(self._folder.glob("restart-*.json"))) < trace.process.size:
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_PERIOD_S)
        endings.finish("stop")
        os._exit(0)


def install(begin_training: Callable[[], None]) -> None:
    """Lasts for the rest of the process. It calls `begin_training` ahead of each pass and step."""
    import torch._dynamo  # noqa: F401 (every optimizer imports it, and must find torch unpatched)

    _Recorder(Settings(**trace.settings["compare"]), begin_training).install()
