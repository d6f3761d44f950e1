"""The hooks on every optimizer's steps, and on the overflows that take their place."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from torch import Tensor
from torch._compile import _disable_dynamo
from torch.amp.grad_scaler import GradScaler
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from rankcheck._probe.patching import wrap

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _is_within_another_step() -> bool:
    """Counts the frames of the function in which torch wraps every optimizer's `step`."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    file = Optimizer.profile_hook_step.__code__.co_filename
    return sum(code.co_name == "wrapper" and code.co_filename == file for code in codes) > 1


@dataclass(frozen=True)
class Step:
    """A step that has its gradients, and is yet to update."""

    optimizer: Optimizer
    scaler: GradScaler | None  # The enabled one whose `step` has led here.
    is_called: bool  # False if a scaler or the trainer has left the optimizer's `step` out.

    @property
    def rates(self) -> list[float]:
        """By group. Some optimizers find their own, and have none."""
        return [float(group.get("lr") or 0) for group in self.optimizer.param_groups]

    @property
    def is_idle(self) -> bool:
        """With such a step, torch.distributed.checkpoint makes state for an optimizer that has
        none, before a load or a save. So it counts only if some training has led up to it.
        """
        return not any(self.rates)

    @property
    def is_skipped(self) -> bool:
        """A fused optimizer is called after an overflow too, and skips by itself."""
        return not self.is_called or bool(getattr(self.optimizer, "found_inf", False))

    @property
    def fused_scale(self) -> Tensor | None:
        """The scale that is still on the gradients, as a fused optimizer unscales by itself."""
        return getattr(self.optimizer, "grad_scale", None)


class Recorder(Protocol):
    def begin(self, step: Step) -> None:
        """If another `begin` comes before `finish`, it takes this one's place."""

    def finish(self) -> None:
        """Follows the update. There may be no step to finish."""


class StepHooks:
    """Tells `recorder` of each step for the rest of the process. Each recorder has its own.

    One `step` may call another, and may call its closure several times. The "innermost" step is the
    last of all those, and does the update. The "outermost" is the first, and is the script's call.
    """

    def __init__(self, recorder: Recorder, records: Literal["innermost", "outermost"]) -> None:
        self._recorder = recorder
        self._records_innermost = records == "innermost"
        self._depth = 0
        self._has_begun = False
        self._scaler: GradScaler | None = None  # While it steps, until that is recorded.
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        wrap(GradScaler, "step")(self._step_scaler)

    def skip(self, optimizer: Optimizer) -> None:
        self._begin(optimizer, is_called=False)
        self._finish()

    @_disable_dynamo
    def _begin(self, optimizer: Optimizer, *, is_called: bool = True) -> None:
        self._has_begun = True
        self._recorder.begin(Step(optimizer, self._scaler, is_called))

    @_disable_dynamo
    def _finish(self) -> None:
        if self._has_begun:
            self._has_begun, self._scaler = False, None
            self._recorder.finish()

    @_disable_dynamo
    def _before_step(
        self, optimizer: Optimizer, args: Arguments, kwargs: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        if self._depth > 0 and not _is_within_another_step():
            self._depth, self._has_begun = 0, False  # The last one threw, and the script went on.
        self._depth += 1
        if self._depth > 1 and not self._records_innermost:
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._begin(optimizer)
            return None

        def closure_then_begin() -> Any:
            loss = closure()  # It makes the gradients. L-BFGS calls it many times.
            if self._records_innermost or not self._has_begun:
                self._begin(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_begin, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_begin}

    @_disable_dynamo
    def _after_step(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0 or self._records_innermost:
            self._finish()

    def _step_scaler(
        self, original: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._scaler = scaler if scaler.is_enabled() else None
        result = original(scaler, optimizer, *args, **kwargs)
        if self._scaler is not None:  # The scaler did not call the optimizer.
            self.skip(getattr(optimizer, "optimizer", optimizer))  # Accelerate wraps it.
        return result
