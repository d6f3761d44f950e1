"""Follows what each tensor was computed from, to tell what ranks send each other and its use.

A collective of hand-written tensor parallelism looks just like one that gathers logits for a log.
They differ in where the result goes: the first feeds the loss, and the second does not. So every
operator passes its inputs' lineage on to its outputs (operators.py). A lineage belongs to a
storage, and views share it. It only ever grows, so it may name too much but not too little.

harness/trace/exchange.h has the same words, for the checks that read them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from rankcheck._probe.digests import trace
from rankcheck._probe.tensors import local

# A rank numbers its exchanges, and a set of them has a bit for each. More than these share numbers.
MOST_EXCHANGES = 64
ALL_EXCHANGES = 2**MOST_EXCHANGES - 1
# With fewer elements than this, a tensor is a loss, a norm or a count.
FEWEST_ACTIVATIONS = 4

_MOST_FIRST_USES = 2**16  # A pipeline's stage makes a new leaf for every micro-batch.
_LINEAGE = "_rankcheck_lineage"  # An attribute of the storage, so that it goes when that does.


class Content(IntEnum):
    """What a tensor was computed from. If two of these apply, the one listed later counts."""

    OTHER = 0  # Data, counts, or what another rank has sent.
    WEIGHTS = 1
    ACTIVATIONS = 2
    GRADIENTS = 3


class Origin(NamedTuple):
    """The last weight matrix that an activation has been through, or the last collective."""

    landmark: str = "none"  # Or "weight", "combination" or "dispatch".
    weight: int = 0  # The matrix's id. 0 for one that is frozen.
    time: int = 0  # Of two origins, the later counts.
    elements: int = 0  # Of what the matrix gave.


NO_ORIGIN = Origin()


class Lineage(NamedTuple):
    content: Content = Content.OTHER
    exchanges: int = 0  # Those whose results went into it.
    origin: Origin = NO_ORIGIN
    in_graph: bool = False  # Autograd has recorded how it was computed.
    is_parameter: bool = False  # It then stays weights, whatever an optimizer adds to it.

    def merged(self, other: Lineage) -> Lineage:
        own, theirs = self.origin, other.origin
        is_later = theirs.time >= own.time and (theirs.time > 0 or own.weight == 0)
        return Lineage(
            max(self.content, other.content),
            self.exchanges | other.exchanges,
            theirs if is_later else own,
            self.in_graph or other.in_graph,
        )


UNKNOWN = Lineage()
# A kernel that is no operator has computed it, from anything.
_OPAQUE = Lineage(Content.ACTIVATIONS, ALL_EXCHANGES, in_graph=True)

_clock = itertools.count(1)


def new_origin(landmark: str, weight: int = 0) -> Origin:
    return Origin(landmark, weight, next(_clock))


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def lineage_of(tensor: Tensor) -> Lineage:
    storage = _storage(tensor)
    if storage is None:
        return UNKNOWN
    known: Lineage = getattr(storage, _LINEAGE, UNKNOWN)
    if not tensor.requires_grad:
        return known
    # A view that is made without autograd still says that it requires a gradient, and is a leaf.
    base = tensor._base
    is_view = base is not None and base.requires_grad
    if is_view or not tensor.is_leaf:
        return _OPAQUE if known is UNKNOWN else known
    if not (known.is_parameter and known.origin.weight == tensor._cdata):
        origin = Origin("weight" if tensor.dim() > 1 else "none", tensor._cdata)
        known = Lineage(Content.WEIGHTS, known.exchanges, origin, known.in_graph, is_parameter=True)
        setattr(storage, _LINEAGE, known)
    return known


def add_lineage(tensor: Tensor, lineage: Lineage) -> None:
    storage = _storage(tensor) if lineage.content or lineage.exchanges else None
    if storage is None:
        return
    known: Lineage | None = getattr(storage, _LINEAGE, None)
    if known is None:
        setattr(storage, _LINEAGE, lineage)
    elif not known.is_parameter:
        setattr(storage, _LINEAGE, known.merged(lineage))
    elif lineage.exchanges & ~known.exchanges:
        setattr(storage, _LINEAGE, known._replace(exchanges=known.exchanges | lineage.exchanges))


def is_inside_backward_node() -> bool:
    """The thread is computing a gradient, as opposed to handling a parameter's finished one."""
    node = torch._C._current_autograd_node()
    return node is not None and type(node).__name__ != "AccumulateGrad"


class FirstUses:
    """Where the forward pass first applied each weight to an activation."""

    def __init__(self) -> None:
        self._by_weight: dict[int, dict[str, object]] = {}
        self._since_exchange: list[int] = []  # Those first used in this forward pass.

    def note(self, weight: int, after: Origin, *, adds: bool, looks_up: bool) -> None:
        if weight in self._by_weight or len(self._by_weight) >= _MOST_FIRST_USES:
            return
        self._by_weight[weight] = {
            "is_known": True,
            "adds": adds,
            "looks_up": looks_up,
            "after": after.landmark,
            "weight": after.weight,
        }
        self._since_exchange.append(weight)

    def note_exchange_of_activations(self) -> None:
        for weight in self._since_exchange:
            self._by_weight[weight]["precedes_exchange"] = True
        self._since_exchange = []

    def end_forward_pass(self) -> None:
        self._since_exchange = []

    def of(self, weight: int) -> dict[str, object]:
        return self._by_weight.get(weight, {})


first_uses = FirstUses()


def exchanges_behind(tensors: Iterable[Tensor | None]) -> int:
    """A bit for each exchange whose result went into one of these."""
    exchanges = 0
    for tensor in tensors:
        if tensor is not None and trace.process.follows_lineage:
            exchanges |= lineage_of(local(tensor)).exchanges
    return exchanges


def describe(parameter: Tensor) -> dict[str, object]:
    """Its id among the weights, and where it stands in the forward pass."""
    if not trace.process.follows_lineage:
        return {}
    return {
        "id": parameter._cdata,
        "first_use": first_uses.of(parameter._cdata),
        "exchanges": exchanges_behind([parameter]),
    }
