"""Tells from a loss's graph whether it is a plain sum over the samples, which grows with them."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from rankcheck._probe.tensors import local

_SUM = 2  # Of at::Reduction.
_ARITHMETIC = ("Add", "Sub", "Neg", "Mul", "Div", "Sum", "Mean", "View", "Squeeze", "MaskedFill")
_DEEPEST = 6


def _operation(node: Any) -> str:
    return type(node).__name__.partition("Backward")[0]


def _operands(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def _constants(node: Any) -> Iterator[Tensor]:
    """The operands of a product or a quotient that have no gradient."""
    names = ("_saved_self", "_saved_other")
    for name, (source, _) in zip(names, node.next_functions, strict=False):
        if source is None and isinstance(value := getattr(node, name, None), Tensor):
            yield local(value)


def _normalizes(node: Any, depth: int = 0) -> bool:
    """As a mean over the samples does, a division by a count, or weights that add up to 1."""
    operation = _operation(node)
    if operation not in _ARITHMETIC or depth == _DEEPEST:
        return False
    if operation == "Mean" and 0 in getattr(node, "_saved_dim", [0]):
        return True
    if operation == "Div" and any(each.numel() == 1 for each in _constants(node)):
        return True
    weights = _constants(node) if operation == "Mul" else ()
    if any(each.numel() > 1 and math.isclose(each.sum(), 1, rel_tol=0.01) for each in weights):
        return True
    return any(_normalizes(each, depth + 1) for each in _operands(node))


def _factor_on_sum(node: Any) -> float | None:
    """None unless it is a multiple of a sum. Of several such terms, it is the largest factor."""
    operation, operands = _operation(node), _operands(node)
    if operation == "Add":
        factors = [each for each in map(_factor_on_sum, operands) if each is not None]
        return max(factors) if len(factors) == len(operands) else None
    if operation == "Mul" and len(operands) == 1:
        factor, constant = _factor_on_sum(operands[0]), next(_constants(node), None)
        if factor is None or constant is None or constant.numel() > 1:
            return None
        return factor * abs(float(constant))
    if operation == "Sum":
        return None if _normalizes(node) else 1
    return 1 if getattr(node, "_saved_reduction", None) == _SUM else None


def is_sum(node: Any) -> bool:
    """A factor below a half may be 1 over the number of samples."""
    return (_factor_on_sum(node) or 0) >= 0.5
