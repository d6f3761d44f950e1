"""Follows each parameter's gradient from the backward pass that makes it to the step that uses it.

It looks at the gradients before and after each pass, and puts no hook or weak reference on a
parameter: either would change how it is pickled or moved.
"""

import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from rankcheck._probe.digests import graphs, models, stacks, trace
from rankcheck._probe.digests.summaries import NOTHING, Summary, summarize
from rankcheck._probe.steps import parameters_of
from rankcheck._probe.tensors import local

_MOST_REPORTED = 256


@dataclass(eq=False)
class Entry:
    parameter: Tensor
    name: str
    first_weights: int  # A digest.
    model: models.Model | None = None
    layout: dict[str, object] = field(default_factory=dict)
    optimizer: str | None = None  # Where the one that holds it was made.
    stray_at: str | None = None  # The backward pass that has shown it, if nothing lists it.
    stepped: Summary = NOTHING  # Its weights, as its last step left them.
    reloaded: bool = False  # A checkpoint has replaced those.

    version: tuple[int, int] | None = None  # Of its gradient, as a backward pass begins.
    last_seen: Summary = NOTHING  # Its gradient, after the last pass or step.
    arrived: Summary = NOTHING  # The same after the last pass, until a step uses it.
    loss_scale: float | None = None  # What that pass's loss was multiplied by.
    unscaled: bool = False
    carried: bool = False  # The gradient still holds one that a step has used.
    stale: bool = False  # A pass has added to that.

    passes: int = 0  # Those that gave it a gradient.
    rounds: int = 0  # Steps, of any optimizer, that came after such a pass.
    last_round: int = -1
    steps: int = 0  # Of its own optimizer, but for the skipped ones.
    fed: bool = False  # One of those had a gradient for it.
    served: bool = False  # One of those also had a learning rate.
    scheduled: bool = False

    def gradient_version(self) -> tuple[int, int] | None:
        gradient = self.parameter.grad
        return None if gradient is None else (id(gradient), local(gradient)._version)


def is_spot_check(count: int) -> bool:
    """True for 0, 1, 2, 4 and so on, and then for every 64th."""
    return count & (count - 1) == 0 or count % 64 == 0


def _is_an_input(tensor: Tensor, of_models: list[Tensor]) -> bool:
    """Whether an optimized tensor is a rank's own input, such as an adversarial perturbation."""
    if isinstance(tensor, nn.Parameter) or tensor.dim() < 2 or not of_models:
        return False
    is_master = any(each.shape == tensor.shape and each.dtype != tensor.dtype for each in of_models)
    return not is_master


class ParameterTable:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.passes = 0
        self.steps = 0  # Of all optimizers.
        self._optimizers: list[tuple[weakref.ref[Optimizer], str]] = []
        self._model_ids: object = None
        self._dropped: list[dict[str, Any]] = []
        self._strays: dict[Entry, int] = {}  # With their passes at the last search.

    def add_optimizer(self, optimizer: Optimizer, source: str) -> None:
        self._optimizers = [each for each in self._optimizers if each[0]() is not None]
        self._optimizers.append((weakref.ref(optimizer), source))
        self._model_ids = None

    def of(self, optimizer: Optimizer, *, is_first_step: bool) -> list[Entry]:
        """During a backward pass, a model under FSDP may list stand-ins. At a step it does not."""
        parameters = parameters_of(optimizer)
        if is_first_step or any(id(each) not in self.entries for each in parameters):
            self._refresh()
        return [self.entries[id(each)] for each in parameters]

    def known(self, parameters: Iterable[Tensor]) -> list[Entry]:
        return [self.entries[id(each)] for each in parameters if id(each) in self.entries]

    def _refresh(self) -> None:
        """Takes in new parameters, and lets go of those that the script has dropped."""
        old, self.entries = self.entries, {}

        def enter(parameter: Tensor, name: str) -> Entry:
            key = id(parameter)
            if key not in self.entries:
                known = old.pop(key, None)
                self.entries[key] = known or Entry(parameter, name, summarize(parameter).digest)
            return self.entries[key]

        for model in models.all_models():
            for name, parameter, layout in models.parameters_of(model):
                entry = enter(parameter, name)
                if entry.model is None or entry.model is model:
                    entry.name, entry.model = name, model
                entry.layout = layout or entry.layout
        of_models = [entry.parameter for entry in self.entries.values()]
        for reference, source in self._optimizers:
            groups = getattr(reference(), "param_groups", ())
            for index, parameter in enumerate(each for group in groups for each in group["params"]):
                entry = enter(parameter, f"parameter {index} of the optimizer")
                entry.optimizer = source
                if _is_an_input(parameter, of_models):
                    entry.layout = {"replicas": []}
        for stray in self._strays:
            old.pop(id(stray.parameter), None)
            self.entries.setdefault(id(stray.parameter), stray)
        dropped = (entry for entry in old.values() if entry.passes > 1)
        self._dropped = (self._dropped + self._unserved(dropped))[:_MOST_REPORTED]

    def _find_strays(self, losses: list[Tensor]) -> None:
        """Takes in parameters that no model or optimizer lists, while they get gradients."""
        if any(models.is_sharded(entry.parameter) for entry in self.entries.values()):
            return  # The graph has stand-ins for those.
        self._strays = {e: e.passes for e, passes in self._strays.items() if e.passes > passes}
        found = [
            leaf
            for leaf in graphs.leaves_of(losses)
            if isinstance(leaf, nn.Parameter) and id(leaf) not in self.entries
        ]
        names = graphs.names() if found else {}
        for leaf in found:
            name = names.get(id(leaf), f"a parameter of shape {list(leaf.shape)}")
            entry = Entry(leaf, name, summarize(leaf).digest, stray_at=stacks.source())
            self.entries[id(leaf)], self._strays[entry] = entry, 0

    def before_pass(self, losses: list[Tensor]) -> None:
        model_ids = [id(model) for model in models.all_models()]
        if model_ids != self._model_ids or is_spot_check(self.passes):
            self._refresh()
            self._model_ids = model_ids
        if is_spot_check(self.passes):
            self._find_strays(losses)
            if self.passes > 1 and self.steps == 0:  # If only its peers step, --steps kills it.
                self.record_unserved()
        for entry in self.entries.values():
            entry.version = entry.gradient_version()
            if entry.carried and summarize(entry.parameter.grad).digest != entry.last_seen.digest:
                entry.carried = entry.stale = False

    def after_pass(self, loss_scale: float | None) -> Entry | None:
        """Returns one of the parameters that got a gradient."""
        self.passes += 1
        trained = None
        for entry in self.entries.values():
            version = entry.gradient_version()
            if version is None or version == entry.version:
                continue
            entry.last_seen = entry.arrived = summarize(entry.parameter.grad)
            entry.loss_scale, entry.unscaled = loss_scale, False
            entry.stale = entry.carried
            if not entry.arrived.is_zero:
                trained = entry
                entry.passes += 1
                entry.rounds += entry.last_round != self.steps
                entry.last_round = self.steps
        return trained

    def after_step(self, entries: list[Entry]) -> None:
        self.steps += 1
        for entry in entries:
            entry.last_seen = summarize(entry.parameter.grad)
            entry.carried = not entry.last_seen.is_zero
            entry.arrived, entry.stale = NOTHING, False

    def is_declared(self) -> bool:
        """Whether wrappers such as DDP declare the layout of every optimized parameter."""
        layouts = (entry.layout for entry in self.entries.values() if entry.optimizer is not None)
        return all(
            layout == {"replicas": []} or models.spans_all_ranks(layout) for layout in layouts
        )

    def updated_by_copy(self) -> list[Entry]:
        """The models' trained parameters, if they get their values from other tensors or ranks."""
        trained = [
            e
            for e in self.entries.values()
            if e.model and e.passes and not models.is_sharded(e.parameter)
        ]
        is_held = all(entry.optimizer is not None for entry in trained)
        return [] if is_held or trace.process.size == 1 else trained

    def cut_off(self, entries: list[Entry]) -> str | None:
        """Where these parameters' model is called, if no backward pass has ever reached it."""
        if any(entry.passes > 0 or entry.parameter.grad is not None for entry in entries):
            owners = {entry.model for entry in entries if entry.passes > 0}
            sources = [model.source for model in owners if model and model.is_reached is False]
            return sources[0] if owners and len(sources) == len(owners) else None
        trained = (
            e for e in entries if e.parameter.requires_grad and not models.is_sharded(e.parameter)
        )
        unreached = {e.model for e in trained} - {
            e.model for e in self.entries.values() if e.passes
        }
        return min((model.source for model in unreached if model and model.source), default=None)

    def record_unserved(self) -> None:
        self._refresh()
        parameters = self._dropped + self._unserved(self.entries.values())
        trace.record("unserved", passes=self.passes, parameters=parameters[:_MOST_REPORTED])

    def _unserved(self, entries: Iterable[Entry]) -> list[dict[str, Any]]:
        """The parameters that got gradients which no optimizer has applied."""
        unserved = (entry for entry in entries if entry.passes > 0 and not entry.served)
        return [
            {
                "name": entry.name,
                "source": entry.model.source if entry.model else entry.stray_at,
                "stray": entry.model is None,
                "optimizer": entry.optimizer,
                "passes": entry.passes,
                "rounds": entry.rounds,
                "steps": entry.steps,
                "fed": entry.fed,
                "scheduled": entry.scheduled,
                "changed": summarize(entry.parameter).digest != entry.first_weights
                or self._has_master(entry.parameter),
            }
            for entry in itertools.islice(unserved, _MOST_REPORTED)
        ]

    def _has_master(self, parameter: Tensor) -> bool:
        """Whether it is the rounded copy of an optimizer's tensor, whose updates may round away."""
        values = local(parameter).detach()
        masters = (
            local(e.parameter).detach()
            for e in self.entries.values()
            if e.served and e.model is None
        )
        return any(m.dtype != values.dtype and m.to(values).equal(values) for m in masters)
