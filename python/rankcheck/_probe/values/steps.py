"""Records each step: the gradients, and the weights and the optimizer's state on either side."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rankcheck._probe.steps import Step, StepHooks, parameters_of
from rankcheck._probe.values import trace
from rankcheck._probe.values.names import ParameterNames
from rankcheck._probe.values.shards import capture

hooks: StepHooks  # From `install` on.


@dataclass(frozen=True)
class _Event:
    """What is known of a step before its update."""

    optimizer: Optimizer
    parameters: dict[str, Tensor]
    fields: dict[str, Any]
    entries: dict[str, dict[str, Any]]  # By a parameter's name, its part of the event.

    def capture_side(self, side: str) -> None:
        for name, parameter in self.parameters.items():
            state = {}
            for key, value in self.optimizer.state.get(parameter, {}).items():
                if isinstance(value, int):  # Some optimizers count their steps in one.
                    state[key] = capture(torch.tensor(float(value)))
                elif isinstance(value, Tensor):
                    state[key] = capture(value)
            self.entries[name] |= {side: capture(parameter), f"state_{side}": state}


class _Recorder:
    def __init__(self, names: ParameterNames) -> None:
        self._names = names
        self._event: _Event | None = None
        self._held: set[str] = set()  # By the optimizer that stepped last.

    def begin(self, step: Step) -> None:
        # ZeroRedundancyOptimizer has all the parameters, and in `optim` those that it updates here.
        optimizer = getattr(step.optimizer, "optim", step.optimizer)
        parameters = self._names.of(parameters_of(optimizer))
        if step.is_idle and not trace.step_is_under_way.is_set():
            return  # If it changes anything, the next step shows that.
        if self._held and self._held != set(parameters):
            trace.unsupported("several optimizers that share out the parameters")
        self._held = set(parameters)

        entries: dict[str, Any] = {name: {"name": name, "gradient": None} for name in parameters}
        divisor = None if step.fused_scale is None else float(step.fused_scale)
        for name, parameter in parameters.items():
            if parameter.grad is not None:
                entries[name]["gradient"] = capture(parameter.grad, divisor)
        fields = {
            "skipped": step.is_skipped,
            "learning_rate": step.rates[0],
            "loss_scale": step.scaler and step.scaler.get_scale(),
        }
        self._event = _Event(optimizer, parameters, fields, entries)
        self._event.capture_side("before")

    def finish(self) -> None:
        event, self._event = self._event, None
        if event is not None:
            trace.step_is_under_way.clear()
            event.capture_side("after")
            trace.record("step", **event.fields, parameters=list(event.entries.values()))


def install(names: Collection[str]) -> None:
    """`names` are those of the job's parameters."""
    global hooks  # noqa: PLW0603 (a process has one, as torch's hooks are global)
    hooks = StepHooks(_Recorder(ParameterNames(names)), records="innermost")
