"""Observes every optimizer's steps, and the overflows that take their place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from rankcheck._rank import bridge, probe
from rankcheck._rank.names import ParameterNames
from rankcheck._rank.shards import capture

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Entries = dict[str, dict[str, Any]]  # By a parameter's name, its part of the step event.


@dataclass(frozen=True)
class _Step:
    """A step that has its gradients, and is yet to update."""

    optimizer: Optimizer
    parameters: dict[str, Tensor]
    learning_rate: float
    skipped: bool
    entries: Entries


def _capture_side(step: _Step, side: str) -> None:
    for name, parameter in step.parameters.items():
        state = {}
        for key, value in step.optimizer.state.get(parameter, {}).items():
            if isinstance(value, int):  # Some optimizers count their steps in one.
                state[key] = capture(torch.tensor(float(value)))
            elif isinstance(value, Tensor):
                state[key] = capture(value)
        step.entries[name] |= {side: capture(parameter), f"state_{side}": state}


class _StepObserver:
    def __init__(self, names: ParameterNames) -> None:
        self._names = names
        self._step: _Step | None = None
        self._loss_scale: float | None = None  # Set while a scaler steps, until it is recorded.
        self._held: set[str] = set()  # By the optimizer that stepped last.

    def install(self) -> None:
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(lambda *_: self._finish())
        GradScaler.step = self._observed(GradScaler.step)  # type: ignore[method-assign]

    def _observed(self, scaler_step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(scaler_step)
        def step(scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            self._loss_scale = scaler.get_scale() if scaler.is_enabled() else None
            result = scaler_step(scaler, optimizer, *args, **kwargs)
            if self._loss_scale is not None:  # The scaler did not call the optimizer.
                self.skip(optimizer)
            return result

        return step

    def skip(self, optimizer: Optimizer) -> None:
        self._begin(optimizer, skipped=True)
        self._finish()

    def _before_step(
        self, optimizer: Optimizer, args: Arguments, kwargs: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None:
            self._begin(optimizer)
            return None

        def closure_then_begin() -> Any:
            loss = closure()  # It makes the gradients.
            self._begin(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_begin, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_begin}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _begin(self, optimizer: Optimizer, *, skipped: bool = False) -> None:
        """Where one `step` calls another, the inner one replaces the outer: it does the update."""
        learning_rate = float(optimizer.param_groups[0]["lr"])
        # ZeroRedundancyOptimizer has all the parameters, and in `optim` those that it updates here.
        optimizer = getattr(optimizer, "optim", optimizer)
        groups = optimizer.param_groups
        parameters = self._names.of([each for group in groups for each in group["params"]])
        if learning_rate == 0 and not probe.step_is_under_way.is_set():
            # So torch.distributed.checkpoint makes state for an optimizer that has none, before a
            # load or a save. If that changes anything, the next step shows it.
            return
        if self._held and self._held != set(parameters):
            probe.unsupported("several optimizers that share out the parameters")
        self._held = set(parameters)

        # A fused optimizer does the scaler's work: it unscales, and it skips.
        scale = getattr(optimizer, "grad_scale", None)
        skipped = skipped or bool(getattr(optimizer, "found_inf", False))
        entries: Entries = {name: {"name": name, "gradient": None} for name in parameters}
        for name, parameter in parameters.items():
            if parameter.grad is not None:
                divisor = None if scale is None else float(scale)
                entries[name]["gradient"] = capture(parameter.grad, divisor)
        self._step = _Step(optimizer, parameters, learning_rate, skipped, entries)
        _capture_side(self._step, "before")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _finish(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        probe.step_is_under_way.clear()
        _capture_side(step, "after")
        loss_scale, self._loss_scale = self._loss_scale, None
        bridge.record(
            "step",
            skipped=step.skipped,
            learning_rate=step.learning_rate,
            loss_scale=loss_scale,
            parameters=list(step.entries.values()),
        )


_observer: _StepObserver


def observe_steps(names: ParameterNames) -> None:
    """Lasts for the rest of the process."""
    global _observer  # noqa: PLW0603 (a process has one, as its hooks are global)
    _observer = _StepObserver(names)
    _observer.install()


def record_skip(optimizer: Optimizer) -> None:
    _observer.skip(optimizer)
