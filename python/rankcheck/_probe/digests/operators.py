"""Passes lineage from each operator's inputs to its outputs. See lineage.py.

It does so in a dispatch mode, which sees operators beneath autograd: `linear` comes as `addmm`, and
a DTensor's operator as those on its local tensors. That costs each of them some tens of
microseconds, so it stops once wrappers such as DDP have declared all that the ranks exchange.
"""

from __future__ import annotations

import atexit
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from rankcheck._probe.compiling import never_compiled
from rankcheck._probe.digests import trace
from rankcheck._probe.digests.lineage import (
    FEWEST_ACTIVATIONS,
    NO_ORIGIN,
    UNKNOWN,
    Content,
    Lineage,
    add_lineage,
    first_uses,
    is_inside_backward_node,
    lineage_of,
    new_origin,
)
from rankcheck._probe.patching import wrap

# These apply a matrix and add a bias in one.
_AFFINE = tuple(
    f"aten::{name}"
    for name in ("linear", "addmm", "baddbmm", "conv", "lstm", "gru", "mkldnn_rnn", "_cudnn_rnn")
)
_FOR_EACH = ("aten::_foreach_", "aten::_fused_ada", "aten::_fused_sgd")
_TRACING_MODES = tuple(torch._C._TorchDispatchModeKey.__members__.values())


class _Operator(NamedTuple):
    name: str
    is_affine: bool
    is_foreach: bool
    overwrites_first: bool
    statistics: tuple[int, ...]  # Where BatchNorm has those that it updates and does not return.


@functools.cache
def _describe(function: Any) -> _Operator | None:
    """None for a collective, which exchanges.py sees to, and for an operator such as `cond`."""
    if not isinstance(function, torch._ops.OpOverload) or function.namespace == "c10d":
        return None
    name = function._schema.name
    names = [each.name for each in function._schema.arguments]
    return _Operator(
        name,
        is_affine=name.startswith(_AFFINE),
        is_foreach=name.startswith(_FOR_EACH),
        overwrites_first=name.endswith("_"),
        statistics=tuple(at for at, each in enumerate(names) if each.startswith("running_")),
    )


class _Input(NamedTuple):
    tensor: Tensor
    lineage: Lineage
    elements: int
    is_listed: bool


def _tensors(values: Iterable[object]) -> Iterator[tuple[Tensor, int | None]]:
    """Each with its index, if it is in a list."""
    for value in values:
        if isinstance(value, Tensor):
            yield value, None
        elif isinstance(value, list | tuple):
            yield from ((item, at) for at, item in enumerate(value) if isinstance(item, Tensor))


def _applies_frozen_matrix(operator: _Operator, inputs: list[_Input]) -> bool:
    """As `linear` with no bias does, which transposes its weight."""
    if operator.name != "aten::mm":
        return False
    matrix = inputs[1]
    is_dense = matrix.tensor.layout == torch.strided
    return matrix.lineage.content == Content.OTHER and is_dense and matrix.tensor.stride(0) == 1


def _derive_forward(operator: _Operator, inputs: list[_Input]) -> Lineage:
    """The rule for a forward pass, and for all that happens outside the backward pass's nodes."""
    has_large = any(each.elements >= FEWEST_ACTIVATIONS for each in inputs)
    trained = sum(each.tensor.requires_grad and not each.is_listed for each in inputs)
    meets_data = trained > 1 and torch.is_grad_enabled()
    result, matrix = UNKNOWN, NO_ORIGIN
    for position, (_, own, elements, is_listed) in enumerate(inputs):
        # Clipping scales all gradients by a norm that the ranks have summed. That is no exchange.
        if has_large and elements < FEWEST_ACTIVATIONS:
            continue
        if own.content == Content.WEIGHTS:
            matrix = own.origin if own.origin.landmark == "weight" else matrix
            result = result.merged(Lineage(Content.WEIGHTS, own.exchanges))
            continue
        # Neither a scalar nor the padding in a list of weights is data.
        is_destination = operator.overwrites_first and position == 0
        meets_data |= elements != 1 and not is_listed and not is_destination
        result = result.merged(own)

    weights = [each.lineage.origin for each in inputs if each.lineage.content == Content.WEIGHTS]
    if result.content == Content.WEIGHTS and not meets_data:
        return result._replace(origin=weights[0])  # A cast or a view still stands for the weight.
    if result.content not in (Content.WEIGHTS, Content.ACTIVATIONS):
        return result

    before = origin = result.origin
    if matrix.weight or operator.is_affine or _applies_frozen_matrix(operator, inputs):
        origin = new_origin("weight", matrix.weight)
    for weight in (each.weight for each in weights if each.weight):
        is_matrix = weight == matrix.weight
        first_uses.note(
            weight,
            before if is_matrix else origin,
            adds=not is_matrix if operator.is_affine else operator.name.startswith("aten::add"),
            looks_up=operator.name == "aten::embedding",
        )
    return Lineage(Content.ACTIVATIONS, result.exchanges, origin)


def _derive_backward(_operator: _Operator, inputs: list[_Input]) -> Lineage:
    """A new gradient owes nothing to the exchanges behind the rank's weights or activations."""
    first_uses.end_forward_pass()
    exchanges = 0
    for each in inputs:
        if each.lineage.content == Content.GRADIENTS:
            exchanges |= each.lineage.exchanges
    return Lineage(Content.GRADIENTS, exchanges)


def _derive(operator: _Operator, arguments: Iterable[object]) -> list[Lineage]:
    """One lineage for all outputs or, for a `_foreach` operator, one for each."""
    groups: list[list[_Input]] = [[]]
    is_recorded = False
    for tensor, index in _tensors(arguments):
        if operator.is_foreach and index is None:
            continue
        group = (index or 0) if operator.is_foreach else 0
        while group >= len(groups):
            groups.append([])
        groups[group].append(_Input(tensor, lineage_of(tensor), tensor.numel(), index is not None))
        is_recorded |= tensor.requires_grad
    is_recorded &= torch.is_grad_enabled()
    rule = _derive_backward if is_inside_backward_node() else _derive_forward
    return [Lineage(*rule(operator, inputs)[:3], in_graph=is_recorded) for inputs in groups]


def _pass_on(lineages: list[Lineage], outputs: Iterable[object]) -> None:
    for tensor, index in _tensors(outputs):
        lineage = lineages[min(index or 0, len(lineages) - 1)]
        content, exchanges, origin, in_graph, _ = lineage
        if origin.landmark == "weight" and not origin.elements:
            origin = origin._replace(elements=tensor.numel())
        in_graph = in_graph and (tensor.is_floating_point() or tensor.is_complex())
        add_lineage(tensor, Lineage(content, exchanges, origin, in_graph))


class _Running(threading.local):
    """The mode is off while an operator runs, so it misses what a custom one does inside.

    A functional collective, for one, sends a copy of its input. So a collective in there takes its
    operands to have the operator's own lineage, and adds its exchange to that.
    """

    lineages: list[Lineage] | None = None


running = _Running()


def _is_tracing() -> bool:
    """Whether this is a dry run on tensors with no values, as DTensor makes to learn shapes."""
    return any(map(torch._C._get_dispatch_mode, _TRACING_MODES))


def _guarded(function: Callable[..., Any], *arguments: object) -> Any:
    """A leaner `trace.guarded`, which also keeps a `__torch_function__` from seeing the probe."""
    try:
        with torch._C.DisableTorchFunction():
            return function(*arguments)
    except Exception as error:
        trace.record_failure(error)
        return None


class _Follower(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or torch.compile would give up, and run the script's functions eagerly.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `never_compiled` does the same, and needs no import of Dynamo.

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operator = _describe(func)
        if operator is None or not trace.process.follows_lineage or _is_tracing():
            return func(*args, **kwargs)
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            return NotImplemented  # A wrapper, such as a DTensor. Its own tensors come back here.
        if operator.name == "aten::detach" and is_inside_backward_node():
            return func(*args, **kwargs)  # A saved activation, which is no gradient.
        lineages = running.lineages = _guarded(_derive, operator, (*args, *kwargs.values()))
        try:
            result = func(*args, **kwargs)
        finally:
            running.lineages = None
        if lineages is not None:
            outputs = result if isinstance(result, tuple) else (result,)
            is_in_place = result is None and operator.overwrites_first
            _guarded(_pass_on, lineages, args[:1] if is_in_place else outputs)
            if operator.statistics and not is_inside_backward_node():
                _guarded(_pass_on, lineages, [args[at] for at in operator.statistics])
        return result


_follower = _Follower()  # type: ignore[no-untyped-call]


def _set_on_this_thread(*, is_on: bool) -> None:
    """Puts the mode beneath the script's own, which expect to be on top of the stack."""
    modes = [_pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())]
    others = [mode for mode in reversed(modes) if mode is not _follower]
    for mode in [_follower, *others] if is_on else others:
        _push_mode(mode)


@functools.cache
def _follow_on_new_threads() -> None:
    """A mode belongs to one thread. Autograd's own threads take it over by themselves."""

    @wrap(threading.Thread, "_bootstrap_inner")
    def run(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        _set_on_this_thread(is_on=trace.process.follows_lineage)
        try:
            original(thread)
        finally:
            _set_on_this_thread(is_on=False)

    atexit.register(_set_on_this_thread, is_on=False)


def follow_lineage(*, is_wanted: bool) -> None:
    """One rank has nothing to exchange, and so does not follow. Nor does a forked child."""
    trace.process.follows_lineage = is_wanted and trace.process.size > 1
    if trace.process.follows_lineage:
        _follow_on_new_threads()
    _set_on_this_thread(is_on=trace.process.follows_lineage)
