"""Records each step, with what has led up to it since the one before."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch.distributed as dist
from torch.optim import Optimizer

from rankcheck._probe.digests import endings, lineage, models, optimizers, stacks, trace
from rankcheck._probe.digests.batches import Batches
from rankcheck._probe.digests.gradients import Entry, ParameterTable, is_spot_check
from rankcheck._probe.digests.operators import follow_lineage
from rankcheck._probe.digests.passes import Passes, Window
from rankcheck._probe.digests.shuffles import Shuffles
from rankcheck._probe.digests.summaries import Summary, combine, finite, summarize
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.digests.weights import Weights, spoiled
from rankcheck._probe.patching import after, when_imported
from rankcheck._probe.steps import Step, StepHooks

_MOST_KEYS = 64  # For each line. A script may make an optimizer at every step.


@dataclass
class _History:
    """One optimizer's past. Its key is the same on all ranks, whatever else they optimize."""

    key: str
    source: str | None
    steps: int  # It carries on the count of those that were made on its line before.
    described: list[int] = field(default_factory=list)
    copies: list[ref[Entry]] = field(default_factory=list)


@dataclass
class _Event:
    """What is known of a step before its update."""

    history: _History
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
        self,
        table: ParameterTable,
        batches: Batches,
        passes: Passes,
        shuffles: Shuffles,
        weights: Weights,
    ) -> None:
        self._table = table
        self._batches = batches
        self._passes = passes
        self._shuffles = shuffles
        self._weights = weights
        self._event: _Event | None = None
        self._histories: WeakKeyDictionary[Optimizer, _History] = WeakKeyDictionary()
        self._made: Counter[str | None] = Counter()  # By line, as is the next.
        self._progress: Counter[str | None] = Counter()
        self._joined = False
        self._has_learned = False  # Some step has had a gradient that is not zero.

    def _register(self, optimizer: Optimizer, /, *_: object, **__: object) -> _History:
        source = stacks.source()
        self._made[source] += 1
        key = f"{source} {min(self._made[source], _MOST_KEYS)}"
        self._table.add_optimizer(optimizer, source or "")
        return self._histories.setdefault(optimizer, _History(key, source, self._progress[source]))

    def _describe(self, history: _History, optimizer: Optimizer, entries: list[Entry]) -> None:
        identity = [id(entry) for entry in entries]
        if history.described == identity:
            return
        history.described = identity
        copies = self._table.updated_by_copy()
        history.copies = [ref(entry) for entry in copies]
        trace.record(
            "optimizer",
            optimizer=history.key,
            source=history.source,
            model_parameters=[entry.name for entry in copies],
            follows_load=self._weights.has_loaded,
            **optimizers.describe(optimizer, entries),
        )
        follow_lineage(is_wanted=dist.is_initialized() and not self._table.is_declared())

    def _eval_mode(self, entries: list[Entry]) -> dict[str, object] | None:
        found: dict[str, object] | None = None
        for model in {entry.model for entry in entries if entry.model and entry.arrived.digest}:
            if model.modes == {False} and (layer := models.depends_on_mode(model)):
                found = {"layer": layer, "evaluated": model.evaluated, "source": model.source}
            model.modes.clear()
        return found

    def _splits_data(self) -> bool:
        """If a script wraps one model, it is taken to leave the others unwrapped on purpose."""
        has_wrapper = any(entry.layout for entry in self._table.entries.values())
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
            "cut_off": self._table.cut_off(entries),
        }

    def _exchanges(self, entries: list[Entry]) -> dict[str, object]:
        if not trace.process.follows_lineage:
            return {}
        return {
            "loss_exchanges": self._passes.loss_exchanges,
            "is_given_gradient": self._passes.is_given_gradient,
            "gradient_exchanges": [lineage.exchanges_behind([e.parameter.grad]) for e in entries],
        }

    @guarded
    def begin(self, step: Step) -> None:
        optimizer, window = step.optimizer, self._passes.window
        history = self._histories.get(optimizer) or self._register(optimizer)  # It may be a copy.
        entries = self._table.of(optimizer, is_first_step=not history.described)
        gradients = [summarize(entry.parameter.grad) for entry in entries]
        has_trained = window.passes > 0 or not all(each.is_zero for each in gradients)
        if not entries or (step.is_idle and not has_trained):
            return
        self._passes.begin_training()
        if history.steps == trace.settings["steps"]:
            endings.finish("stop")
            raise SystemExit(0)
        self._describe(history, optimizer, entries)

        fused_scale = summarize(step.fused_scale).total or None
        fresh = next((entry for entry in entries if entry.arrived.digest), None)
        weights = [summarize(entry.parameter) for entry in entries]
        fields = {
            "optimizer": history.key,
            "step": history.steps,
            "source": stacks.source(),
            "skipped": step.is_skipped,
            "rates": [finite(rate) or 0 for rate in step.rates],
            "scaler_scale": step.scaler and summarize(step.scaler._scale).total,
            "loss_scale": fresh and fresh.loss_scale,
            "unscaled": fused_scale is not None or bool(fresh and fresh.unscaled),
            "fused_scale": fused_scale,
            "passes": window.passes,
            "all_passes": self._table.passes,
            "backward": window.source,
            "loss": finite(window.loss),
            "reduction": window.reduction,
            "discarded": window.discarded,
            "clip": window.clip,
            "early_schedule": window.early_schedule,
            "eval_mode": self._eval_mode(entries),
            "batch": self._batches.take(),
            "model_weights": [
                summarize(e.parameter if (e := each()) else None).digest for each in history.copies
            ],
            "split_data": self._splits_data(),
            **self._learning(entries, gradients),
            **self._exchanges(entries),
            "reloaded": any(entry.reloaded for entry in entries),
            "spoiled": spoiled(entries, weights) if history.steps else [],
            "joined": self._joined,
            "gradients": [0 if each.is_zero else each.digest for each in gradients],
            "bad_gradients": [i for i, each in enumerate(gradients) if not each.is_finite],
            "stale": [i for i, e in enumerate(entries) if e.stale and not gradients[i].is_zero],
            **_flow(entries, gradients, window),
        }
        self._event = _Event(history, entries, weights, fields)
        if not fields["skipped"]:
            self._count_step(optimizer, entries, gradients)

    @staticmethod
    def _count_step(optimizer: Optimizer, entries: list[Entry], gradients: list[Summary]) -> None:
        groups = [group for group in optimizer.param_groups for _ in group["params"]]
        for entry, gradient, group in zip(entries, gradients, groups, strict=True):
            rate = group.get("lr")  # Some optimizers find their own, and have none.
            entry.steps += 1
            entry.scheduled = "initial_lr" in group
            entry.fed |= not gradient.is_zero
            entry.served |= not gradient.is_zero and (rate is None or float(rate) != 0)

    @guarded
    def finish(self) -> None:
        event, self._event = self._event, None
        if event is None:
            return
        fields = event.fields
        updated = [summarize(entry.parameter) for entry in event.entries]
        fields["before"] = [each.digest for each in event.weights]
        fields["after"] = [each.digest for each in updated]
        self._weights.after_step(event.history.key, event.entries, updated)
        if is_spot_check(fields["step"]):
            updated = [summarize(entry.parameter, whole=True) for entry in event.entries]
            fields["whole"] = [each.digest for each in updated]
        fields["bad_weights"] = [
            i for i, each in enumerate(updated) if not each.is_finite and event.weights[i].is_finite
        ]
        trace.record("step", **fields)
        event.history.steps += 1
        self._progress[event.history.source] = event.history.steps
        self._table.after_step(event.entries)
        self._shuffles.after_step()
        self._passes.window = Window()

    def install(self) -> None:
        def watch_join(module: Any) -> None:
            after(module.Join, "__exit__", lambda *_: setattr(self, "_joined", True))

        StepHooks(self, records="outermost")
        after(Optimizer, "__init__", guarded(self._register))
        when_imported("torch.distributed.algorithms.join", watch_join)
