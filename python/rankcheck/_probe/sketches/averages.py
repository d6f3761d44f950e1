"""Finds the moving averages of the weights, wherever a script keeps them.

One may be a bare tensor in a list, so it is known by what it does: from one update to the next, it
moves a part of the way towards a weight.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeGuard, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rankcheck._probe.steps import parameters_of
from rankcheck._probe.tensors import local

_Description = TypeVar("_Description")

_FEWEST_ELEMENTS = 16
_MOST_SAMPLED = 1024
_LONGEST_MOVE = 0.999  # Of the way to the weights. A plain copy goes all the way.
_MOST_SIDEWAYS = 0.2  # Of a move, for its rounding.


def _has_values(value: object) -> TypeGuard[Tensor]:
    kind = type(value)
    is_plain = kind in (Tensor, nn.Parameter) or kind.__name__ == "DTensor"
    if not is_plain or not isinstance(value, Tensor):
        return False
    own = local(value)
    if own.layout != torch.strided or own.is_meta or not torch._C._has_storage(own):
        return False
    is_large = own.dim() > 1 and own.numel() >= _FEWEST_ELEMENTS
    return is_large and own.is_floating_point() and own.untyped_storage().nbytes() > 0


def _sample(tensor: Tensor) -> Tensor:
    return local(tensor).detach().reshape(-1)[:_MOST_SAMPLED].double().cpu()


def _moves_towards(old: Tensor, new: Tensor, weight: Tensor) -> bool:
    move, way = new - old, weight - old
    share = move.dot(way) / way.dot(way)
    is_straight = (move - share * way).norm() < _MOST_SIDEWAYS * move.norm()
    return bool(0 < share < _LONGEST_MOVE and is_straight)


def _others_like(weights: Iterable[Tensor], optimizer: Optimizer) -> Iterator[Tensor]:
    """The live tensors that have a weight's shape, and are not the optimizer's."""
    shapes = {local(each).shape for each in weights}
    owned = [
        tensor
        for each in parameters_of(optimizer)
        for tensor in (each, each.grad, *optimizer.state.get(each, {}).values())
    ]
    seen = {local(each).data_ptr() for each in owned if _has_values(each)}
    for each in filter(_has_values, gc.get_objects()):
        own = local(each)
        if own.shape in shapes and own.data_ptr() not in seen and each.grad_fn is None:
            seen.add(own.data_ptr())
            yield own.detach()


class Averages(Generic[_Description]):
    """Make it just before one update, and call `found` just before the next."""

    def __init__(
        self,
        weights: dict[str, Tensor],
        optimizer: Optimizer,
        describe: Callable[[Tensor], _Description],
    ) -> None:
        self._optimizer = optimizer
        self._weights = {name: each for name, each in weights.items() if _has_values(each)}
        self._earlier_weights = [_sample(each) for each in self._weights.values()]
        self._earlier: defaultdict[torch.Size, list[tuple[Tensor, _Description]]]
        self._earlier = defaultdict(list)
        for each in _others_like(self._weights.values(), optimizer):
            self._earlier[each.shape].append((_sample(each), describe(each)))

    def found(self) -> Iterator[tuple[str, _Description]]:
        """Each with a name, and as it was described before the first of the two updates."""
        weights = {name: _sample(each) for name, each in self._weights.items()}
        for tensor in _others_like(self._weights.values(), self._optimizer):
            new, candidates = _sample(tensor), self._earlier[tensor.shape]
            if not candidates or any(map(new.equal, self._earlier_weights)):
                continue
            old, description = min(candidates, key=lambda each: float(each[0].dist(new)))
            for name, weight in weights.items():
                if weight.shape == new.shape and _moves_towards(old, new, weight):
                    yield f"the average of {name}", description
                    break
