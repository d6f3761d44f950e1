"""Records each step, and then steers it so that all runs take the next from the same weights.

Errors would otherwise compound, and Adam would blow the rounding of a tiny gradient up into a whole
update. So the gradient is recorded, and replaced by a pattern. The update that the optimizer makes
of that is recorded, and replaced by a drift. Both are the same in every run, so no run has to store
its weights for another.
"""

import math
from collections import Counter
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.digests import endings, stacks, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.sketches import provenance
from rankcheck._probe.sketches.averages import Averages
from rankcheck._probe.sketches.inputs import Inputs
from rankcheck._probe.sketches.loaders import Loaders
from rankcheck._probe.sketches.pieces import Piece, overwrite, sketch
from rankcheck._probe.sketches.settings import Settings
from rankcheck._probe.sketches.weights import Weights
from rankcheck._probe.steps import Step, parameters_of
from rankcheck._probe.tensors import local

_RATES = ("lr", "initial_lr")
_STEP_WITH_AVERAGES = 2
_GRADIENT_SIZE = 0.01
_GRADIENT_SALT = 1 << 19


@dataclass
class _History:
    steps: int = 0
    # How many inputs had been missed by its last two steps. A loader may be a batch ahead.
    misses: list[int] = field(default_factory=lambda: [0, 0])


def finite(values: list[float]) -> list[float] | None:
    """JSON has no infinity and no NaN."""
    return values if math.isfinite(sum(values)) else None


def sketch_whole(tensor: Tensor) -> list[float]:
    return finite(sketch(Piece.whole("", tensor.shape), tensor)) or []


def _describe(piece: Piece, tensor: Tensor, step: int) -> dict[str, Any]:
    return {
        "name": piece.name,
        "region": piece.region,
        "count": piece.count,
        "whole_count": math.prod(piece.shape),
        "step": step,
        "values": finite(sketch(piece, tensor)) or [],
    }


def _own_gradient(parameter: Any) -> Tensor | None:
    """A DTensor's may still be a partial sum, which the optimizer would complete."""
    gradient = parameter.grad
    placements = getattr(parameter, "placements", None)
    if placements is not None and getattr(gradient, "placements", placements) != placements:
        parameter.grad = gradient.redistribute(placements=placements)
    return None if gradient is None else local(parameter.grad)


class Steps:
    def __init__(
        self, settings: Settings, weights: Weights, inputs: Inputs, loaders: Loaders
    ) -> None:
        self.records: list[dict[str, Any]] = []
        self.count = 0
        self.passes = 0  # Backward ones.
        self.windows: list[int] = []  # How many of them each step has had.
        self.communicates = False  # Within a step, so it may reduce the gradients by itself.
        self.optimizer_settings: set[str] = set()  # All but the learning rates.
        self._settings, self._weights = settings, weights
        self._inputs, self._loaders = inputs, loaders
        self._histories: MutableMapping[Tensor, _History] = WeakIdKeyDictionary()
        self._opens_window = False  # No other optimizer has stepped since the last pass.
        self._collectives = 0
        self._open: list[tuple[Tensor, Tensor, list[dict[str, Any]]]] = []
        self._strays: list[Tensor] = []
        self._averages: Averages[list[float]] | None = None

    def begin(self, step: Step) -> None:
        """An optimizer may be a wrapper, so nothing is touched until an update is about to run."""
        if not step.is_called or (step.is_idle and self.passes == 0):
            return
        tensors = parameters_of(step.optimizer)
        if any(self._history(each).steps == trace.settings["steps"] for each in tensors):
            endings.finish("stop")
            raise SystemExit(0)
        self._inputs.is_stepping = True
        if not _wraps_another(step.optimizer):
            self._record_gradients(step)

    def _history(self, tensor: Tensor) -> _History:
        return self._histories.setdefault(tensor, _History())

    @guarded
    def _record_gradients(self, step: Step) -> None:
        if self._open:  # It is its parent class's `step`, or its closure once more.
            return
        with provenance.unobserved(), torch.no_grad():
            self._opens_window = self.passes > sum(self.windows)
            if self._opens_window:
                self.windows.append(self.passes - sum(self.windows))
                self._inputs.check_pace(self.windows)
            self._strays = self._weights.meet_optimizer(step.optimizer)
            if self._opens_window and not self._settings.changes_layout:
                self._record_averages(step)
            scale = 1.0 if step.fused_scale is None else float(step.fused_scale)
            for group, rate in zip(step.optimizer.param_groups, step.rates, strict=True):
                options = ((k, v) for k, v in group.items() if k not in _RATES)
                self.optimizer_settings |= {
                    f"{key}={value}"
                    for key, value in options
                    if isinstance(value, int | float | tuple)
                }
                for parameter in group["params"]:
                    records = [
                        self._record_gradient(parameter, piece, scale) | {"rate": rate}
                        for piece in self._weights.pieces(parameter)
                    ]
                    self._open.append((parameter, local(parameter).detach().clone(), records))
        self._collectives = trace.process.collectives

    def _record_averages(self, step: Step) -> None:
        """An average may start as a copy, so these are from before the third step."""
        if len(self.windows) == _STEP_WITH_AVERAGES + 1:
            placed = ((self._weights.pieces(each), each) for each in parameters_of(step.optimizer))
            weights = {pieces[0].name: each for pieces, each in placed if len(pieces) == 1}
            self._averages = Averages(weights, step.optimizer, sketch_whole)
        elif self._averages is not None:
            found, self._averages = list(self._averages.found()), None
            names = Counter(name for name, _ in found)
            common = {"step": _STEP_WITH_AVERAGES, "is_buffer": True}
            self.records += [
                {"name": name, "values": values} | common
                for name, values in found
                if names[name] == 1
            ]

    def _record_gradient(self, parameter: Tensor, piece: Piece, scale: float) -> dict[str, Any]:
        history = self._history(parameter)
        record = _describe(piece, local(parameter), history.steps)
        has_inputs = history.misses[-2] == len(self._inputs.misses) and not self._inputs.loses_pace
        record["is_aligned"] = has_inputs and not self._strays
        record["source"] = stacks.source()
        gradient = _own_gradient(parameter)
        if gradient is None:
            return record
        record["gradient"] = finite([each / scale for each in sketch(piece, gradient)]) or []
        if not gradient.is_sparse:
            record["update"] = []
            size = _GRADIENT_SIZE * scale
            salt = _GRADIENT_SALT + self._settings.salt(history.steps)
            overwrite(piece, gradient, salt, lambda _, pattern: (pattern + pattern.sign()) * size)
        return record

    @guarded
    def finish(self) -> None:
        if not self._open:
            self._inputs.is_stepping = False
            return
        self.communicates |= trace.process.collectives > self._collectives
        with provenance.unobserved(), torch.no_grad():
            while self._open:
                self._record_update(*self._open.pop(0))
            self._weights.adopt(self._strays)
            for buffer, piece in self._weights.buffers() if self._opens_window else ():
                record = _describe(piece, buffer, len(self.windows) - 1)
                is_aligned = not self._inputs.misses and not self._inputs.loses_pace
                self.records.append(record | {"is_buffer": True, "is_aligned": is_aligned})
        self._inputs.is_stepping = False
        self._inputs.after_step(self.count)
        self._loaders.after_step()

    def _record_update(self, parameter: Tensor, before: Tensor, records: list[Any]) -> None:
        own, history = local(parameter).detach(), self._history(parameter)
        for piece, record in zip(self._weights.pieces(parameter), records, strict=True):
            if "update" in record and record["values"]:
                after = zip(sketch(piece, own), record["values"], strict=True)
                record["update"] = finite([new - old for new, old in after]) or []
        self.records += records
        own.copy_(before)
        self._weights.drift(parameter, history.steps)
        history.steps += 1
        history.misses = [history.misses[-1], len(self._inputs.misses)]
        self.count = max(self.count, history.steps)


def _wraps_another(optimizer: object) -> bool:
    """As ZeroRedundancyOptimizer or Lookahead does."""
    values = vars(optimizer).values()
    inner = (each for value in values for each in (value if type(value) is list else [value]))
    return any(isinstance(each, torch.optim.Optimizer) and each is not optimizer for each in inner)
