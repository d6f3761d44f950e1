"""What a loss's autograd graph shows, such as the parameters that no model lists."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rankcheck._probe.digests import models, stacks

_MOST_ITEMS = 256  # Of a container, which may be the data set.


def _nodes(losses: list[Tensor]) -> Iterator[Any]:
    pending: list[Any] = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
    seen = set(pending)
    while pending:
        node = pending.pop()
        yield node
        for source, _ in node.next_functions:
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)


def leaves_of(losses: list[Tensor]) -> Iterator[Tensor]:
    """The tensors that a backward pass is to give gradients."""
    nodes = _nodes(losses)
    return (node.variable for node in nodes if node.name() == "torch::autograd::AccumulateGrad")


def is_compiled(losses: list[Tensor]) -> bool:
    """Whether torch.compile made a part of the graph. The probe sees no operators in that."""
    return any(node.name() == "CompiledFunctionBackward" for node in _nodes(losses))


def note_reached_models(losses: list[Tensor]) -> None:
    """A penalty on the weights gives them gradients, even if the model's outputs are detached."""
    unreached = [model for model in models.all_models() if model.nodes and not model.is_reached]
    numbers = sorted(node._sequence_nr() for node in _nodes(losses)) if unreached else []
    for model in unreached:
        model.is_reached = any(
            bisect_left(numbers, made.start) < bisect_left(numbers, made.stop)
            for made in model.nodes
        )


def half_dtypes(losses: list[Tensor]) -> set[torch.dtype]:
    """The 16-bit dtypes that the graph computes in, by autocast or from copied weights."""
    dtypes = {output.dtype for node in _nodes(losses) for output in node._input_metadata}
    return dtypes & {torch.float16, torch.bfloat16}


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
    """Names by id, for parameters in the models' plain attributes and the script's variables."""
    scopes = [("", dict(frame.f_locals)) for frame in stacks.user_frames()]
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
