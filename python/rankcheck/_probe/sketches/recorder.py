"""Puts the recorder's parts together, and writes what they have found as the rank ends."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rankcheck._probe.digests import endings, models, trace
from rankcheck._probe.digests.summaries import tensors_in
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import before, wrap
from rankcheck._probe.sketches import conditions, losses, provenance
from rankcheck._probe.sketches.feeding import FromReference
from rankcheck._probe.sketches.inputs import Inputs
from rankcheck._probe.sketches.loaders import Loaders
from rankcheck._probe.sketches.pieces import Piece, sketch
from rankcheck._probe.sketches.provenance import Provenance
from rankcheck._probe.sketches.settings import Settings, read_settings
from rankcheck._probe.sketches.steps import Steps, finite
from rankcheck._probe.sketches.weights import Weights
from rankcheck._probe.steps import StepHooks
from rankcheck._probe.tensors import local

_MOST_MODULE_CALLS = 20_000
_STEPS_WITH_MODULES = 2  # Weights that start at zero hide a difference until the second.


def _sketch_all(values: object) -> list[float]:
    tensors = (local(each) for each in tensors_in(values) if not each.is_nested)
    sketches = (sketch(Piece.whole("", each.shape), each.real) for each in tensors)
    return finite([value for each in sketches for value in each]) or []


class _Recorder:
    def __init__(self, settings: Settings, begin_training: Callable[[], None]) -> None:
        self._settings = settings
        self._begin_training = begin_training
        self._inputs = Inputs(settings)
        self._loaders = Loaders(self._inputs, lists_epoch=settings.inputs == "own")
        self._weights = Weights(settings)
        self._steps = Steps(settings, self._weights, self._inputs, self._loaders)
        self._provenance = Provenance(self._inputs)
        self._changes: set[str] = set()
        self._dropout_states: list[int] = []
        self._norms: defaultdict[int, set[float]] = defaultdict(set)  # By step.
        self._loss_is_sum = False
        self._losses: list[float] = []
        self._paths: dict[int, str] = {}
        self._calls: list[dict[str, object]] = []
        self._evaluations: list[dict[str, object]] = []
        self._evaluations_by_step: Counter[int] = Counter()
        self._batches: list[dict[str, object]] = []

    def install(self) -> None:
        conditions.seed(self._settings.seed)
        conditions.compute_in_fp32(self._changes)
        conditions.take_norms_in_fp64()
        models.install()
        if self._settings.changes_layout:
            conditions.turn_dropout_off(self._changes, self._dropout_states)
            conditions.freeze_batch_norm(self._changes)
            conditions.share_coins(self._inputs, self._loaders)
            self._inputs.install()
            self._loaders.install()
        provenance.keep_marks_out_of_pickles()
        self._provenance.__enter__()  # type: ignore[no-untyped-call]
        StepHooks(self._steps, records="innermost")
        before(torch.autograd, "backward", self._before_backward)
        wrap(nn.utils, "clip_grad_norm_", nn.utils.clip_grad)(self._clipped)
        before(nn.utils, "clip_grads_with_norm_", self._note_norm)
        original: Callable[..., Any] = nn.Module._call_impl

        def _call_impl(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(original, module, args, kwargs)

        nn.Module._call_impl = _call_impl  # type: ignore[method-assign, assignment]
        endings.summaries.append(self._write)

    def _clipped(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        norm = original(*args, **kwargs)
        self._note_norm(total_norm=norm)
        return norm

    def _note_norm(
        self,
        _parameters: object = None,
        _limit: object = None,
        total_norm: Any = None,
        *_: object,
        **__: object,
    ) -> None:
        """A step that clips by several norms, or by a DTensor's partial one, has no one norm."""
        is_whole = all(each.is_replicate() for each in getattr(total_norm, "placements", ()))
        self._norms[self._steps.count].add(float(local(total_norm)) if is_whole else math.nan)

    def _before_backward(self, tensors: Any, *_: object, **__: object) -> None:
        self._begin_training()
        if provenance.is_in_backward():
            return
        self._steps.passes += 1
        with provenance.unobserved():
            self._loss_is_sum |= isinstance(tensors, Tensor) and losses.is_sum(tensors.grad_fn)
            values = (local(each).detach() for each in tensors_in(tensors))
            self._losses += [float(each.nan_to_num()) for each in values if each.numel() == 1]

    def _call(self, original: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        is_forward = not provenance.is_in_backward() and not self._loaders.is_loading
        if self._inputs.model_depth == 0 and is_forward:
            self._before_model(module, list(tensors_in((args, kwargs), depth=4)))
        calls = self._list_for_call() if is_forward and id(module) in self._paths else None
        call: dict[str, object] = {"step": self._steps.count}
        if calls is not None:
            with provenance.unobserved():
                call |= {"name": self._paths[id(module)], "inputs": _sketch_all((args, kwargs))}
        # A module with no weights, such as a pipeline's wrapper or a loss, is not yet the model.
        is_inside = self._inputs.model_depth > 0 or models.model_of(module) is not None
        self._inputs.model_depth += is_inside
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._inputs.model_depth -= is_inside
        if calls is not None:
            with provenance.unobserved():
                calls.append(call | {"outputs": _sketch_all(result)})
        return result

    def _list_for_call(self) -> list[dict[str, object]] | None:
        """Of an evaluation, only the first two passes after each step are recorded."""
        if torch.is_grad_enabled():
            is_due, calls = self._steps.count < _STEPS_WITH_MODULES, self._calls
        else:
            is_due, calls = self._evaluations_by_step[self._steps.count] <= 2, self._evaluations
        return calls if is_due and len(calls) < _MOST_MODULE_CALLS else None

    @guarded
    def _before_model(self, module: nn.Module, arguments: list[Tensor]) -> None:
        model = models.model_of(module)
        if model is None:
            return
        if torch.is_grad_enabled():
            self._begin_training()
        with provenance.unobserved(), torch.inference_mode(False), torch.no_grad():
            is_new = self._weights.meet_model(model, module)
        if is_new:
            conditions.turn_tf32_off()
        self._inputs.called(arguments)
        if self._settings.changes_layout:
            return
        for path, part in (model.module() or module).named_modules() if is_new else ():
            kind = type(part).__name__
            self._paths[id(part)] = f"{models.unwrapped(path)} ({kind})" if path else kind
        data = [
            each
            for each in arguments
            if provenance.mark_of(each).origin <= provenance.Origin.FOREIGN
        ]
        if torch.is_grad_enabled():
            with provenance.unobserved():
                self._batches.append({"step": self._steps.count, "inputs": _sketch_all(data)})
        else:
            self._evaluations_by_step[self._steps.count] += 1

    def _write(self) -> None:
        steps, plan = self._steps, self._inputs.plan
        with provenance.unobserved():
            epochs = self._loaders.first_epoch()
        self._inputs.close(steps.windows)
        recording = {
            "tensors": steps.records,
            "clipped_norms": {
                step: min(norms)
                for step, norms in self._norms.items()
                if len(norms) == 1 and 0 < min(norms) < math.inf
            },
            "losses": self._losses,
            "loses_pace": self._inputs.loses_pace,
            "loss_is_sum": self._loss_is_sum,
            "gathers_activations": self._provenance.gathers_activations,
            "reduces_counts": self._provenance.reduces_counts,
            "communicates_in_step": steps.communicates,
            "roundoff": max(self._weights.roundoff, self._provenance.roundoff),
            "changes": sorted(self._changes),
            "unplaced": self._weights.unplaced,
            "guesses": self._weights.guesses,
            "misses": list(dict.fromkeys(self._inputs.misses)),
            "noise": self._inputs.noise(),
            "has_taken_coins": self._inputs.has_taken_coins,
            "optimizer_settings": sorted(steps.optimizer_settings),
            "dropout_states": self._dropout_states,
            "metrics": self._inputs.metrics,
            "epochs": epochs,
            "calls": self._calls,
            "evaluations": self._evaluations,
            "batches": self._batches,
        }
        if isinstance(plan, FromReference):
            names = (
                "data_rank",
                "data_size",
                "has_same_batch",
                "splits_batch",
                "takes_turns",
                "splits_sequence",
            )
            recording["split"] = {name: getattr(plan, name) for name in names}
        path = self._settings.folder / f"recording-{trace.process.rank}.json"
        path.write_text(json.dumps(recording))


def install(begin_training: Callable[[], None]) -> None:
    """Lasts for the rest of the process. It calls `begin_training` ahead of each pass."""
    import torch._dynamo  # noqa: F401 (every optimizer imports it, and must find torch unpatched)

    settings = read_settings(trace.settings["folder"], trace.settings["compare"])
    _Recorder(settings, begin_training).install()
