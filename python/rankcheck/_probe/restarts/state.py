"""Digests of all that a checkpoint should bring back: models, optimizers, schedules, generators."""

import gc
import math
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.digests.models import unwrapped
from rankcheck._probe.sketches.store import digest_of
from rankcheck._probe.steps import Step, parameters_of
from rankcheck._probe.tensors import local

Item = dict[str, Any]  # As `Item` in harness/trace/restart.h.
_Kind = TypeVar("_Kind")

_FORECAST_STEPS = 1000
_NOT_OPTIONS = ("params", "param_names", "lr", "initial_lr")


def dense(tensor: Tensor) -> Tensor:
    return local(tensor).detach().to_dense()


def _plain(value: object) -> object:
    """A checkpoint may bring a number back as a tensor, or a tuple as a list."""
    if isinstance(value, Tensor):
        own = dense(value)
        return float(own) if own.numel() == 1 and not own.is_complex() else own
    if isinstance(value, Mapping):
        return [_plain(value[key]) for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return float(value) if isinstance(value, int | float) else None


def item(name: str, value: object) -> Item:
    plain = _plain(value)
    is_number = isinstance(plain, float) and math.isfinite(plain)
    return {"name": name, "digest": digest_of(plain), "value": plain if is_number else None}


def _live(kind: type[_Kind]) -> list[_Kind]:
    """A copy of a model is made with no call of its constructor, so the collector is asked."""
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def with_inner(optimizer: Optimizer) -> list[Optimizer]:
    """ZeroRedundancyOptimizer and Lookahead keep their state in another optimizer."""
    values = vars(optimizer).values()
    held = (each for value in values for each in (value if type(value) is list else [value]))
    inner = (each for each in held if isinstance(each, Optimizer) and each is not optimizer)
    return [optimizer, *inner]


class Models:
    """All live models, since an average of the weights is in no optimizer and may be idle."""

    def __init__(self) -> None:
        self._used = WeakIdKeyDictionary()  # The modules that have been called or saved.
        self._roots: list[nn.Module] = []
        self._names: dict[int, str] = {}

    def note_use(self, module: nn.Module, /, *_: object, **__: object) -> None:
        self._used[module] = True

    def find(self, optimizer: Optimizer) -> None:
        gc.collect()
        modules = [each for each in _live(nn.Module) if "_modules" in vars(each)]
        children = {id(child) for each in modules for child in each.children()}
        roots = [each for each in modules if id(each) not in children]
        trained = {id(each): place for place, each in enumerate(parameters_of(optimizer))}

        def order(root: nn.Module) -> tuple[float, int]:
            """The same in every run, for the models that share a tensor or are trained."""
            places = [trained.get(id(each), math.inf) for each in root.parameters()]
            return min(places, default=math.inf), -len(places)

        self._roots = sorted(roots, key=order)

    def tensors(self) -> Iterator[tuple[str, Tensor, bool]]:
        """Each with its name, and whether its model is in use. Copies of a model share names."""
        self._names = {}
        for root in self._roots:
            is_wrapper = isinstance(root, nn.parallel.DistributedDataParallel | nn.DataParallel)
            model: Any = root.module if is_wrapper else root
            kind = type(getattr(model, "module", model)).__name__
            prefix = "" if root is self._roots[0] else f"{kind}."
            is_used = any(each in self._used for each in root.modules())
            for path, module in model.named_modules():
                for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                    # A cache may differ to no effect. If it has one, the gradients show that.
                    is_cache = name in module._non_persistent_buffers_set
                    if tensor is None or is_cache or id(tensor) in self._names:
                        continue
                    if not nn.parameter.is_lazy(tensor) and not tensor.is_meta:
                        self._names[id(tensor)] = prefix + unwrapped(f"{path}.{name}".lstrip("."))
                        yield self._names[id(tensor)], tensor, is_used

    def parameters(self, optimizer: Optimizer) -> Iterator[tuple[str, Tensor]]:
        """Each with its name. A master copy is in no model."""
        for place, each in enumerate(parameters_of(optimizer)):
            fallback = f"{type(optimizer).__name__}'s parameter {place}"
            yield self._names.get(id(each), fallback), each


def optimizer_state(optimizer: Optimizer, models: Models) -> Iterator[Item]:
    for name, parameter in models.parameters(optimizer):
        own = optimizer.state.get(parameter, {})
        # A finding names the first that differs, and a moment says more than a count.
        for key, value in sorted(own.items(), key=lambda entry: entry[0] == "step"):
            if value is not None:
                yield item(f"{name}'s {key}", value)


def _of_group(what: str, optimizer: Optimizer, group: int) -> str:
    kind = type(optimizer).__name__
    return f"{kind}'s {what}" + (f" in group {group}" if len(optimizer.param_groups) > 1 else "")


def rates(step: Step) -> Iterator[Item]:
    for group, rate in enumerate(step.rates):
        yield item(_of_group("learning rate", step.optimizer, group), rate)


def options(optimizer: Optimizer) -> Iterator[Item]:
    for number, group in enumerate(optimizer.param_groups):
        for key, value in group.items():
            if key not in _NOT_OPTIONS and isinstance(value, float | tuple | list):
                yield item(_of_group(key, optimizer, number), value)


def loss_scale(step: Step) -> Iterator[Item]:
    if step.scaler is not None:
        yield item("the loss scale", step.scaler._scale)
        yield item("the count of steps since the loss scale changed", step.scaler._growth_tracker)


def generators() -> Iterator[Item]:
    yield item("torch's generator", torch.get_rng_state())
    yield item("Python's generator", random.getstate())
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        yield item("the GPU's generator", torch.cuda.get_rng_state())
    if (numpy := sys.modules.get("numpy.random")) is not None:
        _, keys, position, *_ = numpy.get_state()
        yield item("NumPy's generator", [keys.tolist(), position])


def _schedulers(optimizers: list[Optimizer]) -> list[LRScheduler]:
    found = [each for each in _live(LRScheduler) if getattr(each, "optimizer", None) in optimizers]
    parts = [part for each in found for part in getattr(each, "_schedulers", ())]
    return [each for each in found if each not in parts]


def plateaus(optimizers: list[Optimizer]) -> Iterator[Item]:
    """What such a scheduler will do depends on metrics that are yet to come."""
    for scheduler in _schedulers(optimizers):
        if isinstance(scheduler, ReduceLROnPlateau):
            for name in ("best", "num_bad_epochs"):
                yield item(f"ReduceLROnPlateau's {name}", getattr(scheduler, name))


def forecasts(optimizers: list[Optimizer]) -> dict[str, list[float]]:
    """The rates to come, since a schedule that has lost its place may stay flat for a long time.

    It steps the script's own schedulers, so the script must not go on afterwards.
    """
    schedulers = _schedulers(optimizers)
    counts = Counter(id(each.optimizer) for each in schedulers)
    found: dict[str, list[float]] = {}
    warnings.simplefilter("ignore")
    for place, optimizer in enumerate(optimizers):
        # Of several schedulers on one optimizer, only the script knows when each is stepped.
        for scheduler in schedulers if counts[id(optimizer)] == 1 else ():
            if scheduler.optimizer is optimizer:
                name = type(scheduler).__name__ + (f" of optimizer {place}" if place else "")
                found[name] = list(_rates_to_come(scheduler))
    return found


def _rates_to_come(scheduler: LRScheduler) -> Iterator[float]:
    for _ in range(_FORECAST_STEPS):
        try:
            scheduler.step()
        except Exception:  # It has come to its end, or it needs a metric.
            return
        rate = max(float(group["lr"]) for group in scheduler.optimizer.param_groups)
        if not math.isfinite(rate):
            return
        yield rate
