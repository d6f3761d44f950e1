"""Observes what leads up to a step: backward passes, loss scaling, clipping and schedulers."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.amp.grad_scaler import GradScaler
from torch.nn.utils import clip_grad
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ConstantLR, LinearLR, LRScheduler

from rankcheck._probe.digests import graphs, lineage, models, stacks, trace
from rankcheck._probe.digests.batches import Batches
from rankcheck._probe.digests.gradients import Entry, ParameterTable, is_spot_check
from rankcheck._probe.digests.summaries import Summary, finite, summarize, tensors_in
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import after, before, wrap
from rankcheck._probe.steps import parameters_of

_MEAN = 1  # at::Reduction::Mean


@dataclass
class Window:
    """What has happened since the last step."""

    passes: int = 0
    source: str | None = None  # Of the last pass, as are the next three.
    reduction: str = ""
    batch: int = 0
    trained: Entry | None = None  # One of the parameters that got a gradient.
    loss: float = 0  # The sum over the passes.
    finite_losses: list[bool] = field(default_factory=list)  # For each that is a scalar.
    discarded: bool = False  # A pass's gradients were cleared before the next pass.
    clip: dict[str, object] | None = None
    unclipped: dict[int, Summary] = field(default_factory=dict)  # By the parameter's id.
    schedule: dict[str, object] | None = None  # A scheduler has stepped since the last pass.
    early_schedule: dict[str, object] | None = None  # One did so before another pass.


def _is_mean(node: Any) -> bool:
    name = node.name() if node is not None else ""
    return name.startswith("MeanBackward") or getattr(node, "_saved_reduction", None) == _MEAN


def _reduction(loss: Tensor) -> str:
    """How the loss was made of its samples' terms, where its last operator alone says so."""
    node = loss.grad_fn
    if _is_mean(node):
        return "mean"
    if node is None or not node.name().startswith("SumBackward"):
        return ""
    gather = node.next_functions[0][0]
    if gather is None or gather.name() != "GatherBackward":
        return ""
    shares = [share for share, _ in gather.next_functions if share is not None]
    return "sum of means" if len(shares) > 1 and all(map(_is_mean, shares)) else ""


def _differentiates_input(losses: list[Tensor]) -> bool:
    """An adversarial attack differentiates an input, and rightly drops the other gradients."""
    return not all(isinstance(leaf, nn.Parameter) for leaf in graphs.leaves_of(losses))


def _length(scheduler: LRScheduler) -> int:
    """The schedule's length in steps, or 0 if it has none. A warm-up's length does not count."""
    rises = isinstance(scheduler, LinearLR) and scheduler.start_factor < scheduler.end_factor
    if rises or isinstance(scheduler, ConstantLR):
        return 0
    return int(max(getattr(scheduler, name, 0) for name in ("T_max", "total_steps", "total_iters")))


class Passes:
    def __init__(
        self, table: ParameterTable, batches: Batches, begin_training: Callable[[], None]
    ) -> None:
        self.begin_training = begin_training
        self.window = Window()
        self.loss_exchanges = 0  # Those whose results have fed a backward pass.
        self.is_given_gradient = False  # A pass has begun at activations, and not at a loss.
        self._table = table
        self._batches = batches
        self._scaled: tuple[float, str] | None = None  # The running pass's scale, and its loss's.
        self._scale_was_read = False
        self._in_pass = False

    @guarded
    def _before(self, losses: list[Tensor]) -> None:
        self.begin_training()
        graphs.note_reached_models(losses)
        if is_spot_check(self._table.passes):
            models.record_traits(self._batches.autocast | graphs.half_dtypes(losses))
        window, source = self.window, stacks.source()
        batch = self._batches.commit()
        if window.trained is not None and window.source == source and window.batch != batch:
            # ZeRO-2 clears a weight's gradient once it has added that to its master's.
            is_cleared = summarize(window.trained.parameter.grad).is_zero
            is_cleared &= window.trained.optimizer is not None
            window.discarded |= is_cleared and not _differentiates_input(losses)
        window.early_schedule = window.early_schedule or window.schedule
        window.source, window.batch = source, batch
        window.reduction = _reduction(losses[0]) if len(losses) == 1 else ""
        self._scaled = None
        self._table.before_pass(losses)

    @guarded
    def _after(self, losses: list[Tensor]) -> None:
        window = self.window
        scale, window.reduction = self._scaled or (None, window.reduction)
        window.passes += 1
        window.trained = self._table.after_pass(scale)
        for loss in losses:
            if loss.numel() == 1:
                value = summarize(loss).total
                window.loss += value / (scale or 1)
                # The scale itself may have made it overflow.
                window.finite_losses.append(
                    not math.isnan(value) if scale else math.isfinite(value)
                )

    @guarded
    def _starting(self, roots: object, gradients: object, *, creates_graph: bool) -> None:
        """Runs as any backward pass starts, even one by `torch.autograd.grad`."""
        outputs = list(tensors_in(roots))
        # A gradient penalty starts from a model's outputs too, and keeps its graph for a loss.
        self.is_given_gradient |= not creates_graph and any(e.numel() > 1 for e in outputs)
        self.loss_exchanges |= lineage.exchanges_behind([*outputs, *tensors_in(gradients)])
        if is_spot_check(self._table.passes) and graphs.is_compiled(outputs):
            self.loss_exchanges = lineage.ALL_EXCHANGES

    @guarded
    def _scaling(self, scaler: GradScaler, loss: object, scaled: object) -> None:
        """Only a pass that goes through the scaled loss carries the scale."""
        for plain, result in zip(tensors_in(loss), tensors_in(scaled), strict=False):
            if result.grad_fn is not None:
                facts = (summarize(scaler._scale).total, _reduction(plain))
                result.grad_fn.register_prehook(lambda _, f=facts: setattr(self, "_scaled", f))

    @guarded
    def _unscaled(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        if scaler.is_enabled():
            for entry in self._table.known(parameters_of(optimizer)):
                entry.unscaled = True

    @guarded
    def _clipping(self, parameters: list[Tensor], limit: Any) -> None:
        entries = [each for each in self._table.known(parameters) if each.arrived.digest]
        for entry in entries:
            if id(entry.parameter) not in self.window.unclipped:
                self.window.unclipped[id(entry.parameter)] = summarize(entry.parameter.grad)
        scaled = [each for each in entries if each.loss_scale and not each.unscaled]
        if scaled and self.window.clip is None and math.isfinite(limit):
            self.window.clip = {
                "limit": float(limit),
                # Of a sample, so it is at most the true norm.
                "norm": finite(math.sqrt(sum(each.arrived.squares for each in scaled))),
                "parameter": scaled[0].name,
                "scale_was_read": self._scale_was_read,
                "source": stacks.source(),
            }

    @guarded
    def _scheduling(self, scheduler: LRScheduler, epoch: int | None = None) -> None:
        if epoch is None and self.window.passes > 0 and scheduler.last_epoch > 0:
            self.window.schedule = {
                "source": stacks.source(),
                "position": scheduler.last_epoch,
                "length": _length(scheduler),
            }

    def install(self) -> None:
        @wrap(torch.autograd, "backward")
        @_disable_dynamo
        def backward(
            original: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any
        ) -> None:
            if self._in_pass:  # Activation checkpoints run a pass within a pass.
                original(tensors, *args, **kwargs)
                return
            losses = list(tensors_in(tensors))  # A DTensor's local tensor has no graph.
            self._before(losses)
            in_call = self._batches.busy  # Lightning's manual optimization runs inside DDP's.
            self._in_pass = self._batches.busy = True
            try:
                original(tensors, *args, **kwargs)
            finally:
                self._in_pass, self._batches.busy = False, in_call
            self._after(losses)

        @wrap(torch.autograd, "_engine_run_backward")
        def run(
            original: Callable[..., Any], roots: Any, gradients: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if trace.process.follows_lineage and torch._C._current_autograd_node() is None:
                self._starting(roots, gradients, creates_graph=any(args[1:2]))
            return original(roots, gradients, *args, **kwargs)

        @wrap(GradScaler, "scale")
        def scale(original: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
            scaled = original(scaler, outputs)
            if scaler.is_enabled() and not torch.compiler.is_compiling():
                self._scaling(scaler, outputs, scaled)
            return scaled

        after(GradScaler, "unscale_", self._unscaled)
        before(GradScaler, "get_scale", lambda _: setattr(self, "_scale_was_read", True))
        after(LRScheduler, "step", self._scheduling)
        self._install_clip("clip_grad_norm_", "max_norm")
        self._install_clip("clip_grad_value_", "clip_value")

    def _install_clip(self, name: str, limit_name: str) -> None:
        @wrap(clip_grad, name, torch.nn.utils)
        @_disable_dynamo
        def clip(
            original: Callable[..., Any],
            parameters: Tensor | Iterable[Tensor],
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
            self._clipping(listed, args[0] if args else kwargs.get(limit_name, math.inf))
            # torch warns of an empty generator, which that one still is.
            return original(listed or parameters, *args, **kwargs)
