"""Follows where each tensor comes from, so that no data reaches the model unseen.

Scripts get their data in any way: from a loader, by indexing a tensor, from NumPy. But all of it
ends up in an operator beside a weight or an activation. So every tensor has an origin, and one that
is still `FOREIGN` when it meets the model is an input like any other, to record or to replace.
"""

import contextlib
import copy
import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rankcheck._probe.patching import wrap
from rankcheck._probe.tensors import local, operands_in

_MARK = "_rankcheck_origin"
_FILLED = frozenset(("empty", "empty_strided", "zeros", "ones", "full", "scalar_tensor", "eye"))
_PICKS = frozenset(("select", "slice", "split", "split_with_sizes", "unbind", "index_select"))
_RANDOM_INSIDE = ("attention", "dropout", "rnn", "lstm", "gru")
_REARRANGES = frozenset(("cat", "stack", "clone", "_to_copy"))
_MOST_COUNTS = 1 << 16
_HALVES = (torch.float16, torch.bfloat16)


class Origin(enum.IntEnum):
    """Of an operator's inputs, the latest here gives its result's."""

    CONSTANT = 0
    SEEN = 1  # Data that has been recorded, or computed from such data alone.
    FOREIGN = 2
    WEIGHT = 3
    ACTIVATION = 4


@dataclass(frozen=True)
class Mark:
    origin: Origin
    # The random numbers that are in it: the line and the digest of each draw.
    draws: frozenset[tuple[str, int]] = frozenset()
    gathered: Fraction = Fraction()  # How much it holds, as it came, of an all-gather's result.


_UNKNOWN = Mark(Origin.FOREIGN)


def mark_of(tensor: Tensor) -> Mark:
    """A view has its storage's, unless it has one of its own."""
    if isinstance(tensor, nn.Parameter):
        return Mark(Origin.WEIGHT)
    if tensor.requires_grad and tensor.grad_fn is not None:
        return Mark(Origin.ACTIVATION)
    own: Mark | None = getattr(tensor, _MARK, None)
    return own or getattr(_storage(tensor), _MARK, _UNKNOWN)


def _storage(tensor: Tensor) -> object:
    tensor = local(tensor)
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage() if is_plain and torch._C._has_storage(tensor) else tensor


def mark(tensor: Tensor, value: Mark) -> None:
    """For this view alone."""
    setattr(tensor, _MARK, value)


def mark_weight(tensor: Tensor) -> None:
    setattr(_storage(tensor), _MARK, Mark(Origin.WEIGHT))


def keep_marks_out_of_pickles() -> None:
    """torch saves a tensor's attributes with it, and then refuses to load the checkpoint."""

    @wrap(torch._utils, "_get_obj_state")
    def state_of(original: Callable[[object], Any], tensor: object) -> Any:
        own = vars(tensor).pop(_MARK, None)
        state = copy.copy(original(tensor))
        if own is not None:
            setattr(tensor, _MARK, own)
        return state


def unobserved() -> contextlib.AbstractContextManager[Any]:
    """For the probe's own arithmetic."""
    return _disable_current_modes()


def is_in_backward() -> bool:
    return torch._C._current_autograd_node() is not None


@dataclass(frozen=True)
class _Operator:
    name: str
    is_draw: bool
    is_view: bool
    writes_first: bool
    takes_shape_only: bool


@functools.cache
def _describe(operator: Any) -> _Operator:
    name = operator._schema.name.partition("::")[2]
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    alias = operator._schema.arguments[0].alias_info if operator._schema.arguments else None
    return _Operator(
        name,
        is_draw=is_random and not any(word in name for word in _RANDOM_INSIDE),
        is_view=operator.is_view,
        writes_first=alias is not None and alias.is_write,
        takes_shape_only=name.startswith("new_") or name.endswith("_like") or name == "zero_",
    )


def _picks_rows(name: str, args: tuple[Any, ...]) -> bool:
    if name == "index":  # A mask that follows from the samples goes wherever they go.
        return args[1][0] is not None and mark_of(args[1][0]).origin != Origin.SEEN
    if name not in _PICKS or args[0].dim() == 0:
        return False
    position = 2 if name.startswith("split") else 1
    if (args[position] if len(args) > position else 0) % args[0].dim() != 0:
        return False
    if name != "slice":
        return True
    return len(range(len(args[0]))[slice(*args[2:], *(None,) * (5 - len(args)))]) < len(args[0])


def _has_counts(tensor: Tensor) -> bool:
    if tensor.numel() > _MOST_COUNTS or tensor.is_complex() or tensor.layout != torch.strided:
        return False
    values = tensor.double()
    return bool(((values > 0) & (values == values.round())).any())


def _wait(boxed: Any) -> None:
    """A backend that has done its work within the call returns none."""
    work = torch.distributed.Work.unbox(boxed)
    if work is not None:
        work.wait()


class Listener(Protocol):
    is_training: bool  # The script has made an optimizer, or called a model.
    is_stepping: bool
    model_depth: int  # How many modules it is within, from the model inwards.

    def drawn(self, name: str, tensor: Tensor, args: tuple[Any, ...]) -> Mark: ...
    def converted(self, tensor: Tensor) -> Mark: ...
    def meets_model(self, name: str, tensor: Tensor) -> None: ...
    def reduced(self, tensor: Tensor, wait: Callable[[], object]) -> None: ...


class Provenance(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, listener: Listener) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.roundoff = 0.0  # Of the coarsest dtype that an activation or a gradient is cast to.
        self.gathers_activations = False
        self.reduces_counts = False  # Beside the gradients, such as how often each code is used.
        self._listener = listener

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        operator = _describe(func)
        operands = list(operands_in((args, tuple(kwargs.values()))))
        origins = {mark_of(each).origin for each in operands}
        is_forward = torch.is_grad_enabled() or not is_in_backward()
        meets = max(origins, default=Origin.CONSTANT) >= Origin.WEIGHT
        meets |= self._listener.model_depth > 0 and Origin.SEEN in origins
        if meets and is_forward and self._listener.is_training and not self._listener.is_stepping:
            self._tell_of_data(operator, operands, origins)
        if operator.name == "allreduce_" and is_forward and not self._listener.is_stepping:
            self.reduces_counts |= self._listener.is_training and _has_counts(operands[0])
        result = func(*args, **kwargs)
        outputs = list(operands_in(result))
        if func.namespace == "c10d":
            self._after_collective(operator, operands, result)
        elif outputs:
            is_total = operator.name in ("sum", "mean") and mark_of(operands[0]).gathered == 1
            if is_total and outputs[0].numel() == 1:
                self._listener.reduced(outputs[0], lambda: None)
            self._mark_outputs(operator, args, operands, outputs)
        return result

    def _tell_of_data(
        self, operator: _Operator, operands: list[Tensor], origins: set[Origin]
    ) -> None:
        """Without gradients, what meets only weights is an average of them, or a checkpoint."""
        computes = torch.is_grad_enabled() or not origins.isdisjoint(
            (Origin.SEEN, Origin.ACTIVATION)
        )
        if not computes or operator.name == "copy_" or operator.name.startswith("_foreach"):
            return
        for position, operand in enumerate(operands):
            is_state = position == 0 and operator.writes_first
            if not is_state and Origin.SEEN <= mark_of(operand).origin <= Origin.FOREIGN:
                self._listener.meets_model(f"{operator.name} {position}", operand)

    def _after_collective(self, operator: _Operator, operands: list[Tensor], result: Any) -> None:
        """What a rank receives is of the kind that it sends, or else a stage's activations."""
        origins = [mark_of(each).origin for each in operands]
        origin = Origin.ACTIVATION if "recv" in operator.name else max(origins, default=None)
        for operand, own in zip(operands, origins, strict=True):
            if origin is not None and own < origin:
                mark(operand, Mark(origin))
        if "allgather" in operator.name and origin == Origin.ACTIVATION:
            self.gathers_activations |= operands[-1].dim() > 1
        if operator.name in ("allgather_", "_allgather_base_"):
            for part in (parts := operands[:-1]):
                mark(part, replace(mark_of(part), gathered=Fraction(1, len(parts))))
        if operator.name in ("allreduce_", "reduce_") and not is_in_backward():
            self._listener.reduced(operands[0], lambda: _wait(result[-1]))

    def _picks_samples(self, operator: _Operator, args: Any) -> bool:
        """Outside the model, that may be how the script chooses this rank's."""
        return self._listener.model_depth == 0 and _picks_rows(operator.name, args)

    def _mark_outputs(
        self, operator: _Operator, args: Any, operands: list[Tensor], outputs: list[Tensor]
    ) -> None:
        marks = [mark_of(each) for each in operands]
        if operator.name == "lift_fresh":  # It is made of an array or a list.
            mark(outputs[0], self._listener.converted(outputs[0]))
            return
        if operator.is_view and marks:
            is_data = Origin.SEEN <= marks[0].origin <= Origin.FOREIGN
            viewed = _UNKNOWN if is_data and self._picks_samples(operator, args) else marks[0]
            if viewed.gathered and outputs[0].numel() != operands[0].numel():
                viewed = replace(viewed, gathered=Fraction())
            for output in outputs:
                mark(output, viewed)
            return
        made = self._mark_of_result(operator, args, marks, outputs[0])
        if operator.name in _REARRANGES and any(each.gathered for each in marks):
            made = replace(made, gathered=sum((each.gathered for each in marks), Fraction()))
        if made.origin >= Origin.WEIGHT and outputs[0].dtype in _HALVES:
            self.roundoff = max(self.roundoff, torch.finfo(outputs[0].dtype).eps / 2)
        for output in outputs:
            mark(output, made)
            storage = _storage(output)
            kept: Mark | None = getattr(storage, _MARK, None) if operator.writes_first else None
            setattr(storage, _MARK, made if kept is None or kept.origin < made.origin else kept)
            if output._base is not None and hasattr(output._base, _MARK):  # Written by a view.
                mark(output._base, max(made, mark_of(output._base), key=lambda each: each.origin))

    def _mark_of_result(
        self, operator: _Operator, args: Any, marks: list[Mark], output: Tensor
    ) -> Mark:
        origins = {each.origin for each in marks}
        if operator.is_draw and not (operator.writes_first and marks[0].origin == Origin.WEIGHT):
            return self._listener.drawn(operator.name, output, args)
        if operator.takes_shape_only or operator.name in _FILLED:
            return Mark(Origin.CONSTANT)
        if not marks:  # Before training, such as `arange` may make a data set.
            return Mark(Origin.CONSTANT) if self._listener.is_training else _UNKNOWN
        if Origin.WEIGHT in origins and origins & {Origin.SEEN, Origin.FOREIGN}:
            is_load = operator.name == "copy_" and marks[0].origin == Origin.WEIGHT
            return Mark(Origin.WEIGHT if is_load else Origin.ACTIVATION)
        origin = max(origins)
        if origin > Origin.FOREIGN:
            return Mark(origin)
        if origin > Origin.CONSTANT and self._picks_samples(operator, args):
            return _UNKNOWN
        return Mark(origin, frozenset().union(*(each.draws for each in marks)))
