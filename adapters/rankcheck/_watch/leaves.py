"""The tensors that a backward pass is to give gradients, whether or not a model lists them."""

import itertools
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from rankcheck._watch import models, places

_MOST_ITEMS = 256  # Of a container, which may be the data set.


def leaves_of(losses: list[Tensor]) -> Iterator[Tensor]:
    pending: list[Any] = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if node.name() == "torch::autograd::AccumulateGrad":
            yield node.variable
        for source, _ in node.next_functions:
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)


def _parameters_in(path: str, value: object, depth: int = 2) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, nn.Parameter):
        yield path, value
    elif isinstance(value, nn.Module):
        yield from value.named_parameters(path)
    elif depth > 0 and isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in itertools.islice(items, _MOST_ITEMS):
            yield from _parameters_in(f"{path}[{key!r}]", item, depth - 1)


def names() -> dict[int, str]:
    """By id, for the parameters in the models' plain attributes and in the script's variables."""
    scopes = [("", dict(frame.f_locals)) for frame in places.user_frames()]
    for model in models.all_models():
        module = model.module()
        for path, part in module.named_modules() if module is not None else ():
            attributes = {
                k: v for k, v in vars(part).items() if k not in ("_modules", "_parameters")
            }
            scopes.append((f"{path}." if path else "", attributes))
    return {
        id(parameter): name
        for prefix, scope in scopes
        for key, value in scope.items()
        for name, parameter in _parameters_in(f"{prefix}{key}", value)
    }
