"""Records every optimizer's steps, and the overflows that take their place."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist
from torch._compile import _disable_dynamo
from torch.amp.grad_scaler import GradScaler
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from rankcheck._watch import endings, lineage, models, optimizers, places, ranks, trace
from rankcheck._watch.batches import Batches
from rankcheck._watch.gradients import Entry, Ledger, is_thinned_in
from rankcheck._watch.passes import Passes, Window
from rankcheck._watch.patching import guarded, when_imported, wrap
from rankcheck._watch.shuffles import Shuffles
from rankcheck._watch.summaries import Summary, combine, finite, summarize
from rankcheck._watch.weights import Weights, spoiled

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_MOST_KEYS = 64  # For each line. A script may make an optimizer at every step.


@dataclass
class _Career:
    """Of one optimizer. Its key is the same on all ranks, whichever others each of them has."""

    key: str
    source: str | None
    steps: int  # It carries on the count of those that were made on its line before.
    described: list[int] = field(default_factory=list)
    mirrors: list[weakref.ref[Entry]] = field(default_factory=list)


@dataclass
class _Step:
    """One that has its gradients, and is yet to update."""

    career: _Career
    entries: list[Entry]
    weights: list[Summary]
    fields: dict[str, Any]


def _flow(entries: list[Entry], gradients: list[Summary], window: Window) -> dict[str, Any]:
    """What became of the gradients between the last backward pass and the clip or the step."""
    pairs = [
        (entry.arrived, window.unclipped.get(id(entry.parameter), gradient))
        for entry, gradient in zip(entries, gradients, strict=True)
        if entry.arrived.digest and gradient.digest
    ]
    sides = {"arrived": [pair[0] for pair in pairs], "used": [pair[1] for pair in pairs]}
    return {
        name: {
            "digest": combine(*(each.digest for each in side)),
            "total": finite(sum(each.total for each in side)),
            "norm": finite(sum(each.squares for each in side) ** 0.5),
        }
        for name, side in sides.items()
    }


class Steps:
    def __init__(
        self, ledger: Ledger, batches: Batches, passes: Passes, shuffles: Shuffles, weights: Weights
    ) -> None:
        self._ledger = ledger
        self._batches = batches
        self._passes = passes
        self._shuffles = shuffles
        self._weights = weights
        self._depth = 0  # One `step` may call another. The outermost counts.
        self._step: _Step | None = None
        self._scaler: GradScaler | None = None  # While it steps, until that is recorded.
        self._careers: weakref.WeakKeyDictionary[Optimizer, _Career] = weakref.WeakKeyDictionary()
        self._made: Counter[str | None] = Counter()  # By line, as is the next.
        self._progress: Counter[str | None] = Counter()
        self._joined = False
        self._has_learned = False  # Some step has had a gradient that is not zero.

    def _enrol(self, optimizer: Optimizer) -> _Career:
        source = places.source()
        self._made[source] += 1
        key = f"{source} {min(self._made[source], _MOST_KEYS)}"
        self._ledger.add_optimizer(optimizer, source or "")
        return self._careers.setdefault(optimizer, _Career(key, source, self._progress[source]))

    def _describe(self, career: _Career, optimizer: Optimizer, entries: list[Entry]) -> None:
        identity = [id(entry) for entry in entries]
        if career.described == identity:
            return
        career.described = identity
        mirrors = self._ledger.mirrors()
        career.mirrors = [weakref.ref(entry) for entry in mirrors]
        trace.record(
            "optimizer",
            optimizer=career.key,
            source=career.source,
            model_parameters=[entry.name for entry in mirrors],
            follows_load=self._weights.has_loaded,
            **optimizers.describe(optimizer, entries),
        )
        lineage.follow(is_wanted=dist.is_initialized() and not self._ledger.is_declared())

    def _eval_mode(self, entries: list[Entry]) -> dict[str, object] | None:
        found: dict[str, object] | None = None
        for model in {entry.model for entry in entries if entry.model and entry.arrived.digest}:
            if model.modes == {False} and (layer := models.depends_on_mode(model)):
                found = {"layer": layer, "evaluated": model.evaluated, "source": model.source}
            model.modes.clear()
        return found

    def _splits_data(self) -> bool:
        """A script that wraps one model means what it does with the others."""
        has_wrapper = any(entry.layout for entry in self._ledger.entries.values())
        return self._shuffles.splits_data and not has_wrapper

    def _learning(self, entries: list[Entry], gradients: list[Summary]) -> dict[str, object]:
        """Whether anything reaches the optimizer. A sample may miss an embedding's few rows."""
        present = [entry.parameter.grad for entry in entries if entry.parameter.grad is not None]
        self._has_learned |= not all(each.is_zero for each in gradients)
        is_outside_sample = not self._has_learned and not all(
            summarize(each, whole=True).is_zero for each in present
        )
        self._has_learned |= is_outside_sample
        finite_losses = self._passes.window.finite_losses
        return {
            "has_gradients": bool(present),
            "has_gradient_outside_sample": is_outside_sample,
            "has_no_finite_loss": bool(finite_losses) and not any(finite_losses),
            "cut_off": self._ledger.cut_off(entries),
        }

    def _exchanges(self, entries: list[Entry]) -> dict[str, object]:
        if not lineage.is_following():
            return {}
        return {
            "loss_exchanges": self._passes.loss_exchanges,
            "is_given_gradient": self._passes.is_given_gradient,
            "gradient_exchanges": [lineage.exchanges_behind([e.parameter.grad]) for e in entries],
        }

    @guarded
    def _begin(self, optimizer: Optimizer, *, skipped: bool = False) -> None:
        career = self._careers.get(optimizer) or self._enrol(optimizer)  # It may be a copy.
        entries = self._ledger.of(optimizer, is_first_step=not career.described)
        rates = [float(group.get("lr") or 0) for group in optimizer.param_groups]
        gradients = [summarize(entry.parameter.grad) for entry in entries]
        is_idle = not any(rates) and all(each.is_zero for each in gradients)
        if not entries or (is_idle and self._passes.window.passes == 0):
            return  # How torch.distributed.checkpoint allocates the state that it is to load.
        ranks.begin_training()
        if career.steps == trace.settings["steps"]:
            endings.finish("stop")
            raise SystemExit(0)
        self._describe(career, optimizer, entries)

        # A fused optimizer does the scaler's work: it unscales, and it skips.
        fused_scale = summarize(getattr(optimizer, "grad_scale", None)).total or None
        skipped = skipped or bool(getattr(optimizer, "found_inf", False))
        scaler, self._scaler = self._scaler, None
        window = self._passes.window
        fresh = next((entry for entry in entries if entry.arrived.digest), None)
        weights = [summarize(entry.parameter) for entry in entries]
        fields = {
            "optimizer": career.key,
            "step": career.steps,
            "source": places.source(),
            "skipped": skipped,
            "rates": [finite(rate) or 0 for rate in rates],
            "scaler_scale": scaler and summarize(scaler._scale).total,
            "loss_scale": fresh and fresh.loss_scale,
            "unscaled": fused_scale is not None or bool(fresh and fresh.unscaled),
            "fused_scale": fused_scale,
            "passes": window.passes,
            "all_passes": self._ledger.passes,
            "backward": window.source,
            "loss": finite(window.loss),
            "reduction": window.reduction,
            "discarded": window.discarded,
            "clip": window.clip,
            "early_schedule": window.early_schedule,
            "eval_mode": self._eval_mode(entries),
            "batch": self._batches.take(),
            "model_weights": [
                summarize(e.parameter if (e := each()) else None).digest for each in career.mirrors
            ],
            "split_data": self._splits_data(),
            **self._learning(entries, gradients),
            **self._exchanges(entries),
            "reloaded": any(entry.reloaded for entry in entries),
            "spoiled": spoiled(entries, weights) if career.steps else [],
            "joined": self._joined,
            "gradients": [0 if each.is_zero else each.digest for each in gradients],
            "bad_gradients": [i for i, each in enumerate(gradients) if not each.is_finite],
            "stale": [i for i, e in enumerate(entries) if e.stale and not gradients[i].is_zero],
            **_flow(entries, gradients, window),
        }
        self._step = _Step(career, entries, weights, fields)
        if not skipped:
            self._credit(optimizer, entries, gradients)

    @staticmethod
    def _credit(optimizer: Optimizer, entries: list[Entry], gradients: list[Summary]) -> None:
        groups = [group for group in optimizer.param_groups for _ in group["params"]]
        for entry, gradient, group in zip(entries, gradients, groups, strict=True):
            rate = group.get("lr")  # Some optimizers find their own, and have none.
            entry.steps += 1
            entry.scheduled = "initial_lr" in group
            entry.fed |= not gradient.is_zero
            entry.served |= not gradient.is_zero and (rate is None or float(rate) != 0)

    @guarded
    def _finish(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        fields = step.fields
        after = [summarize(entry.parameter) for entry in step.entries]
        fields["before"] = [each.digest for each in step.weights]
        fields["after"] = [each.digest for each in after]
        self._weights.after_step(step.career.key, step.entries, after)
        if is_thinned_in(fields["step"]):
            after = [summarize(entry.parameter, whole=True) for entry in step.entries]
            fields["whole"] = [each.digest for each in after]
        fields["bad_weights"] = [
            i for i, each in enumerate(after) if not each.is_finite and step.weights[i].is_finite
        ]
        trace.record("step", **fields)
        step.career.steps += 1
        self._progress[step.career.source] = step.career.steps
        self._ledger.after_step(step.entries)
        self._shuffles.after_step()
        self._passes.window = Window()

    @_disable_dynamo
    def _before_step(
        self, optimizer: Optimizer, args: Arguments, kwargs: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        self._depth += 1
        if self._depth > 1:
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._begin(optimizer)
            return None

        def closure_then_begin() -> Any:
            loss = closure()  # It makes the gradients. L-BFGS calls it many times.
            if self._step is None:
                self._begin(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_begin, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_begin}

    @_disable_dynamo
    def _after_step(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._finish()

    def install(self) -> None:
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

        @wrap(Optimizer, "__init__")
        def create(
            original: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any
        ) -> None:
            original(optimizer, *args, **kwargs)
            guarded(self._enrol)(optimizer)

        @wrap(GradScaler, "step")
        def step(
            original: Callable[..., Any],
            scaler: GradScaler,
            optimizer: Any,
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            self._scaler = scaler if scaler.is_enabled() else None
            result = original(scaler, optimizer, *args, **kwargs)
            if self._scaler is not None:  # The scaler did not call the optimizer.
                self._begin(getattr(optimizer, "optimizer", optimizer), skipped=True)
                self._finish()
                self._scaler = None
            return result

        def watch_join(module: Any) -> None:
            @wrap(module.Join, "__exit__")
            def join(original: Callable[..., None], *args: Any) -> None:
                original(*args)
                self._joined = True

        when_imported("torch.distributed.algorithms.join", watch_join)
