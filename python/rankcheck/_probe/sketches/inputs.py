"""Records a run's inputs by the site at which they come in, or replaces them by another run's.

The sites are, from the earliest: a loader's samples before they are collated, random draws, tensors
on their way to the device, a model's arguments, and any other operand that meets the model. Each
later one takes only what no earlier one has seen.
"""

import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rankcheck._probe.digests import models, stacks, trace
from rankcheck._probe.patching import after, wrap
from rankcheck._probe.sketches import feeding, provenance, store
from rankcheck._probe.sketches.feeding import CannotFeedError, Dealt, FromReference, Plan
from rankcheck._probe.sketches.provenance import Mark, Origin, mark_of
from rankcheck._probe.sketches.settings import Settings
from rankcheck._probe.sketches.store import Value
from rankcheck._probe.tensors import local

_MOST_EVALUATION_INPUTS = 256  # For each site.
_COMPUTED = f"{feeding.ARGUMENT} of a model on data that is computed from plain numbers"
_MOST_RECOMPUTED = 1024
_FEWEST_NOISE_ELEMENTS = 8
_SHARE_OF_DISTINCT_NOISE = 0.9
_MOST_COUNTED = 1024
_MOST_METRIC_ELEMENTS = 64


def line() -> str:
    """The innermost one outside torch, which may be a library's."""
    for frame, _ in stacks.outwards(sys._getframe()):
        if not stacks.is_rankcheck_or_standard(frame) and "/torch/" not in frame.f_code.co_filename:
            return stacks.location(frame).rpartition("-packages/")[2]
    return "?"


def _is_optimizers(place: tuple[FrameType, int]) -> bool:
    """One that needs no gradients evaluates the model within its step."""
    return place[0].f_code.co_filename.endswith("/torch/optim/optimizer.py")


def _as_noise(tensor: Tensor, where: str) -> frozenset[tuple[str, int]]:
    if tensor.numel() < _FEWEST_NOISE_ELEMENTS or provenance.is_in_backward():
        return frozenset()
    return frozenset([(where, store.digest_of(tensor))])


class Inputs:
    def __init__(self, settings: Settings) -> None:
        self.is_training = False
        self.is_stepping = False
        self.model_depth = 0
        self.misses: list[str] = []  # The inputs in training that could not be replaced.
        self.loses_pace = False  # Its steps have other inputs than the reference's from now on.
        self.has_taken_coins = False  # Of the reference's, in the place of other ones.
        self.metrics: list[dict[str, object]] = []
        self.plan: Plan | None = None
        self._settings = settings
        self._writer = store.Writer()
        self._counts: Counter[str] = Counter()
        # The steps in which each draw has reached the model, with a row for each sample.
        self._noise: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._recent: OrderedDict[tuple[str, int], Value] = OrderedDict()
        self._batch_size = 0
        self._steps = 0
        self._has_evaluated = False  # Since the last call in training, as is the next.
        self._has_missed_evaluation = False

    def install(self) -> None:
        after(Optimizer, "__init__", lambda *_, **__: self.begin_training())

        def move(original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kw: Any) -> Tensor:
            moved = original(tensor, *args, **kw)
            targets = (*args, kw.get("device"))
            to_device = any(isinstance(each, str | int | torch.device) for each in targets)
            is_callers = stacks.is_users(sys._getframe(2))
            if self.is_training and is_callers and moved.numel() > 1 and (to_device or not args):
                self._take_tensor(f"{feeding.MOVE} to a device at {line()}", moved)
            return moved

        for name in ("to", "cuda"):
            wrap(Tensor, name)(move)

    def begin_training(self) -> None:
        """What a script draws or moves before this builds its model and its data set."""
        if self.is_training:
            return
        self.is_training = True
        settings = self._settings
        rank = trace.variable("RANK", 0) if trace.process.rank is None else trace.process.rank
        if settings.inputs == "reference" and settings.reference is not None:
            (reference,) = store.read_run(settings.reference)
            plain = store.read_run(settings.plain) if settings.plain else [reference]
            with provenance.unobserved():
                self.plan = FromReference(reference, plain, rank, always=settings.plain is None)
        elif settings.inputs != "own" and settings.plain is not None:
            plain = store.read_run(settings.plain)
            self.plan = Dealt(plain, rank, within_rank=settings.inputs == "rotated")

    def after_step(self, steps: int) -> None:
        self._steps = steps
        self._recent.clear()
        self._writer.flush(self._settings.folder, trace.process.rank or 0)

    def check_pace(self, windows: list[int]) -> None:
        """A step is about to be taken. `windows` has the backward passes of each so far."""
        if isinstance(self.plan, FromReference):
            self.loses_pace |= not self.plan.keeps_pace(windows)

    def close(self, windows: list[int]) -> None:
        self._writer.close(self._settings.folder, trace.process.rank or 0, windows)

    @staticmethod
    def _is_evaluating() -> bool:
        modules = (model.module() for model in models.all_models())
        return not torch.is_grad_enabled() and not any(each and each.training for each in modules)

    def take(self, site: str, own: Value) -> tuple[Value, bool]:
        """Returns what the script is to get, and whether that is accounted for."""
        if not self.is_training or not self._settings.changes_layout:
            return own, True
        if provenance.is_in_backward():  # A checkpointed layer runs again, with the same draws.
            return self._recent.get((site, store.digest_of(own)), own), True
        is_evaluating = self._is_evaluating()
        if is_evaluating and (trace.process.size == 1 or self._settings.inputs == "reference"):
            return own, True
        key = (site, store.digest_of(own))
        site += feeding.EVALUATING if is_evaluating else ""
        number = self._counts[site]
        self._counts[site] += 1
        try:
            value = (self.plan.value if self.plan else self._own)(site, number, own)
        except CannotFeedError:
            self._has_missed_evaluation |= is_evaluating
            self.misses += [] if is_evaluating else [site]
            return own, False
        if isinstance(own, Tensor):
            self._recent[key] = value
            if len(self._recent) > _MOST_RECOMPUTED:
                self._recent.popitem(last=False)
        return value, True

    def _own(self, site: str, number: int, own: Value) -> Value:
        """One coin for a whole batch must fall alike on all ranks, or no row could be traded."""
        settings = self._settings
        if site.startswith(feeding.COIN) and settings.shares_coins and settings.reference:
            (reference,) = store.read_run(settings.reference)
            if entry := reference.entry(site, number):
                self.has_taken_coins |= entry.digest != store.digest_of(own)
                own = reference.load(entry)
        if not site.endswith(feeding.EVALUATING) or number < _MOST_EVALUATION_INPUTS:
            self._writer.add(site, own)
        return own

    def _replace(self, site: str, tensor: Tensor) -> bool:
        """It gets other memory, as its own may be a part of the data set or of a mapped file."""
        tensor = local(tensor)
        if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_meta:
            return False
        with provenance.unobserved():
            own = tensor.detach()
            value, is_seen = self.take(site, own)
            if value is not own:
                tensor.data = torch.empty_like(own).copy_(value)
        return is_seen

    def _take_tensor(self, site: str, tensor: Tensor) -> None:
        found = mark_of(tensor)
        if found.origin == Origin.FOREIGN and not self.is_stepping and self._replace(site, tensor):
            provenance.mark(tensor, Mark(Origin.SEEN, found.draws))

    def _note_noise(self, tensor: Tensor) -> None:
        if torch.is_grad_enabled() and tensor.dim() > 0 and len(tensor) == self._batch_size:
            for draw in mark_of(tensor).draws:
                self._noise[draw].add(self._steps)

    def noise(self) -> dict[str, list[int]]:
        """By line, a digest for each step. What comes in several steps is a table, and no noise."""
        fresh: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for (where, digest), (step, *others) in self._noise.items():
            if not others:
                fresh[where][step] = fresh[where].get(step, 0) ^ digest
        return {where: sorted(by_step.values()) for where, by_step in fresh.items()}

    def called(self, arguments: list[Tensor]) -> None:
        """The script calls a model."""
        self.begin_training()
        self._has_evaluated = not torch.is_grad_enabled()
        self._has_missed_evaluation &= self._has_evaluated
        batched = [each for each in arguments if each.dim() > 0 and not each.is_nested]
        self._batch_size = len(batched[0]) if batched else 0
        for position, tensor in enumerate(batched):
            self._note_noise(tensor)
            self._take_tensor(f"{feeding.ARGUMENT} of a model, argument {position}", tensor)
        has_data = any(not each.startswith((feeding.COIN, _COMPUTED)) for each in self._counts)
        if batched and not has_data and mark_of(batched[0]).origin == Origin.CONSTANT:
            self._check_computed(local(batched[0]))

    def _check_computed(self, batch: Tensor) -> None:
        """It is made of plain numbers, as by `arange`. So may its labels be, and go unseen."""
        with provenance.unobserved():
            value, is_seen = self.take(_COMPUTED, batch.detach())
            if is_seen and store.digest_of(value) != store.digest_of(batch.detach()):
                self.misses.append(_COMPUTED)

    def meets_model(self, name: str, tensor: Tensor) -> None:
        self._note_noise(tensor)
        if mark_of(tensor).origin == Origin.FOREIGN:
            self._take_tensor(f"{feeding.OPERAND} of {name} at {line()}", tensor)

    def drawn(self, name: str, tensor: Tensor, args: tuple[Any, ...]) -> Mark:
        """Integers may index a rank's own data, so they wait until they meet the model."""
        if not self.is_training or self.is_stepping or type(tensor) is not Tensor or tensor.is_meta:
            return Mark(Origin.FOREIGN)
        where = line()
        if tensor.numel() == 1:
            limits = [each for each in args if isinstance(each, int | float)]
            self._fill(f"{feeding.COIN} {name}{limits} at {where}", tensor)
            return Mark(Origin.CONSTANT)
        draws = _as_noise(tensor, where)
        site = f"{feeding.DRAW} by {name} at {where}"
        is_seen = tensor.is_floating_point() and self._fill(site, tensor)
        return Mark(Origin.SEEN if is_seen else Origin.FOREIGN, draws)

    def converted(self, tensor: Tensor) -> Mark:
        """Noise from NumPy or `random` is known by its look: hardly a value comes twice."""
        is_new = self.is_training and not self.is_stepping and not tensor.is_meta
        if not is_new or not tensor.is_floating_point() or tensor.dim() == 0:
            return Mark(Origin.FOREIGN)
        some = tensor.flatten()[:_MOST_COUNTED]
        is_noise = len(set(some.tolist())) > _SHARE_OF_DISTINCT_NOISE * len(some)
        return Mark(Origin.FOREIGN, _as_noise(tensor, line()) if is_noise else frozenset())

    def _fill(self, site: str, tensor: Tensor) -> bool:
        """A draw has just overwritten this memory, which may be a view of more."""
        value, is_seen = self.take(site, tensor)
        tensor.copy_(value)
        return is_seen

    def reduced(self, tensor: Tensor, wait: Callable[[], object]) -> None:
        """A small reduction over the ranks that follows an evaluation is taken for a metric."""
        frames = stacks.outwards(sys._getframe())
        is_small = 0 < tensor.numel() <= _MOST_METRIC_ELEMENTS
        if self._has_evaluated and is_small and not any(map(_is_optimizers, frames)):
            wait()
            self.metrics.append(
                {
                    "source": stacks.source(),
                    "step": self._steps,
                    "values": tensor.double().nan_to_num().flatten().tolist(),
                    "is_aligned": not self._has_missed_evaluation,
                }
            )
