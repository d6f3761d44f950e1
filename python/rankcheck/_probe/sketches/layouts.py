"""Finds which piece of which of the reference's tensors a rank's tensor is.

Declarations come first: a DTensor's placements, FSDP's flat parameters, Megatron's attributes. Then
values: a script that shards by hand usually cuts its first weights out of what one rank would have.
Then --sharded. What is left is a guess, by the name and the rank. If a run agrees with its
reference, the guesses were right. If it does not, they are why there is no verdict.
"""

import fnmatch
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rankcheck._probe.digests import trace
from rankcheck._probe.sketches.pieces import Indices, Piece
from rankcheck._probe.tensors import local

_STRIPES = (1, 2, 3)  # A fused gate and up projection has two, and a fused QKV three.


@dataclass(frozen=True)
class Whole:
    """One of the reference's tensors."""

    name: str  # Unique. A second model's have its class before them.
    path: str  # Within its model.
    values: Tensor


@dataclass(frozen=True)
class Named:
    """One of this rank's tensors, with the names that it would have in the reference."""

    name: str
    path: str
    tensor: Tensor


def _cut(size: int, parts: int, part: int, stripes: int = 1) -> Indices:
    stripe = size // stripes
    length = math.ceil(stripe / parts)
    own = range(stripe)[part * length : (part + 1) * length]
    if stripes == 1:
        return own
    return tuple(index + start for start in range(0, size, stripe) for index in own)


def _along(whole: Whole, axis: int, indices: Indices) -> Piece:
    place: list[Indices] = [range(size) for size in whole.values.shape]
    place[axis] = indices
    return Piece(whole.name, tuple(whole.values.shape), tuple(place))


def _is_same(first: Tensor, second: Tensor) -> bool:
    first, second = first.detach().reshape(-1), second.detach().reshape(-1)
    parts = (slice(8), slice(None))  # Most differ at once.
    return all(torch.equal(first[p].cpu(), second[p].cpu().to(first.dtype)) for p in parts)


def _is_constant(tensor: Tensor) -> bool:
    flat = tensor.detach().reshape(-1)
    return bool((flat == flat[:1]).all())


def _cuts(whole: Whole, shape: torch.Size) -> Iterator[Piece]:
    """Each usual way to cut `shape` out of the whole."""
    if whole.values.dim() != len(shape):
        return
    axes = [axis for axis, size in enumerate(shape) if size != whole.values.size(axis)]
    if not axes:
        yield Piece.whole(whole.name, shape)
    elif len(axes) == 1:
        (axis,) = axes
        size = whole.values.size(axis)
        for parts, stripes in itertools.product(range(2, trace.process.size + 1), _STRIPES):
            cuts = (_cut(size, parts, part, stripes) for part in range(parts))
            if stripes == 1 or size % (stripes * parts) == 0:
                yield from (_along(whole, axis, cut) for cut in cuts if len(cut) == shape[axis])


def _of_dtensor(name: str, tensor: Any) -> Piece | None:
    """FSDP over tensor parallelism is a strided shard, which means that it cuts last."""
    mesh = tensor.device_mesh
    place: list[Indices] = [range(size) for size in tensor.shape]
    cuts = [(i, each) for i, each in enumerate(tensor.placements) if not each.is_replicate()]
    for dimension, placement in sorted(cuts, key=lambda cut: hasattr(cut[1], "split_factor")):
        if placement.is_partial():
            return None
        indices = place[placement.dim]
        own = _cut(len(indices), mesh.size(dimension), mesh.get_local_rank(dimension))
        place[placement.dim] = indices[own[0] : own[-1] + 1] if own else range(0)
    piece = Piece(name, tuple(tensor.shape), tuple(place))
    return piece if piece.count == local(tensor).numel() else None


def _declared_cut(own: Named, whole: Whole, sharded: list[tuple[str, int]]) -> Piece | None:
    """By Megatron's attributes or by --sharded. Both put consecutive parts on consecutive ranks."""
    tensor: Any = own.tensor
    axis = next((axis for names, axis in sharded if fnmatch.fnmatchcase(own.path, names)), None)
    if getattr(tensor, "tensor_model_parallel", False) and tensor.partition_dim >= 0:
        axis = tensor.partition_dim
    if axis is None or axis >= min(tensor.dim(), whole.values.dim()) or tensor.size(axis) == 0:
        return None
    size = whole.values.size(axis)
    parts = max(1, round(size / tensor.size(axis)))
    part = (trace.process.rank or 0) % parts
    piece = _along(whole, axis, _cut(size, parts, part, getattr(tensor, "partition_stride", 1)))
    return piece if piece.count == tensor.numel() else None


class Layouts:
    def __init__(self, wholes: list[Whole], sharded: list[tuple[str, int]]) -> None:
        self._wholes = wholes
        self._by_name = {whole.name: whole for whole in wholes}
        self._sharded = sharded

    def values(self, piece: Piece) -> Tensor:
        return piece.cut_from(self._by_name[piece.name].values)

    def has(self, piece: Piece) -> bool:
        return piece.name in self._by_name and self._by_name[piece.name].values.shape == piece.shape

    def place(self, tensors: list[Named], *, are_replicas: bool) -> list[Piece | None]:
        """One model's tensors. `are_replicas` if a wrapper says that the rank has all of it."""
        found = [self._for_certain(each, are_replicas) for each in tensors]
        anchors = [(own, piece) for own, piece in zip(tensors, found, strict=True) if piece]
        return [
            piece or self._by_neighbour(own, tensors, anchors) or self._guess(own)
            for own, piece in zip(tensors, found, strict=True)
        ]

    def _namesakes(self, own: Named) -> list[Whole]:
        alike = [whole for whole in self._wholes if whole.path == own.path]
        return sorted(alike, key=lambda whole: whole.name != own.name)

    def _for_certain(self, own: Named, is_replica: bool) -> Piece | None:
        namesakes = self._namesakes(own)
        tensor = own.tensor
        if local(tensor) is not tensor:
            whole = next((each for each in namesakes if each.values.shape == tensor.shape), None)
            return _of_dtensor(whole.name, tensor) if whole else None
        if not _is_constant(tensor):
            # A stage that numbers its layers from 0 has a later layer's values. One that has an
            # earlier layer's has only drawn its own from the same seed.
            first = next((i for i, each in enumerate(self._wholes) if each.path == own.path), 0)
            for whole in (*namesakes, *self._wholes[first:]):
                for piece in _cuts(whole, tensor.shape):
                    if _is_same(tensor, self.values(piece)):
                        return piece
        if namesakes and (cut := _declared_cut(own, namesakes[0], self._sharded)):
            return cut
        if is_replica and namesakes and namesakes[0].values.shape == tensor.shape:
            return Piece.whole(namesakes[0].name, tensor.shape)
        return None

    def _by_neighbour(
        self, own: Named, tensors: list[Named], anchors: list[tuple[Named, Piece]]
    ) -> Piece | None:
        """Constants look alike, so they go with the nearest tensor that has been placed: a bias is
        cut as its weight is, and a norm belongs to the stage that its neighbours do.
        """
        if not anchors or not _is_constant(local(own.tensor)):
            return None
        position = {id(each): index for index, each in enumerate(tensors)}
        *parents, leaf = own.path.split(".")
        layers = list(itertools.accumulate(f"{each}." for each in parents))
        anchor, placed = min(
            anchors,
            key=lambda each: (
                -sum(map(each[0].path.startswith, layers)),
                abs(position[id(each[0])] - position[id(own)]),
            ),
        )
        its_whole = self._by_name[placed.name]
        if its_whole.path == anchor.path:
            whole = self._by_name.get(its_whole.name.removesuffix(anchor.path) + own.path)
        else:  # The rank numbers its layers from 0.
            index = next(i for i, each in enumerate(self._wholes) if each is its_whole)
            index += position[id(own)] - position[id(anchor)]
            whole = self._wholes[index] if 0 <= index < len(self._wholes) else None
        if whole is None or whole.path.rpartition(".")[2] != leaf:
            return None
        for piece in _cuts(whole, own.tensor.shape):
            whole_axes = Piece.whole(whole.name, piece.shape).place
            cut = [a for a, b in zip(piece.place, whole_axes, strict=True) if a != b]
            if not cut or cut[0] in placed.place:
                return piece if _is_same(own.tensor, self.values(piece)) else None
        return None

    def _guess(self, own: Named) -> Piece | None:
        for whole in self._namesakes(own):
            if cuts := list(_cuts(whole, own.tensor.shape)):
                parts = round(whole.values.numel() / max(1, own.tensor.numel()))
                index = (trace.process.rank or 0) % max(1, min(parts, len(cuts)))
                return replace(cuts[index], is_guess=True)
        return None


def flat_parameter_pieces(flat: Any, names: list[str]) -> list[Piece]:
    """Of the first FSDP's. `names` are those of the parameters that it is made of."""
    pieces = []
    for name, shape, info in zip(names, flat._shapes, flat._shard_param_infos, strict=True):
        place = range(0)
        if info.in_shard:
            place = range(info.intra_param_start_idx, info.intra_param_end_idx + 1)
        pieces.append(Piece(name, tuple(shape), place, info.offset_in_shard or 0))
    return pieces


def copied_pieces(copy: Tensor, originals: list[tuple[Tensor, Piece]]) -> list[Piece] | None:
    """Of a master copy, or of a rank's share of weights that have been flattened, as ZeRO has them.

    It is read from the start, as a run of the model's tensors. The first may lack its beginning and
    the last its end, and zeros may pad it.
    """
    flat = local(copy).detach().reshape(-1)
    alike = [each for each in originals if each[0].shape == local(copy).shape]
    for tensor, piece in alike:
        if not _is_constant(tensor) and _is_same(tensor, flat):
            return [piece]
    if alike and _is_constant(flat):  # The caller lists first those that are yet to be copied.
        return next(([piece] for tensor, piece in alike if _is_same(tensor, flat)), None)
    wholes = [(tensor.reshape(-1), piece) for tensor, piece in originals if piece.region == "all"]
    for first, (values, _) in enumerate(wholes if len(flat) else ()):
        for start in (values.cpu() == flat[0].cpu().to(values.dtype)).nonzero()[:4096, 0].tolist():
            if pieces := _read_run(flat, wholes[first:] + wholes[:first], start):
                return pieces
    return None


def _read_run(flat: Tensor, wholes: list[tuple[Tensor, Piece]], start: int) -> list[Piece] | None:
    pieces: list[Piece] = []
    offset = 0
    for values, piece in wholes:  # One that does not fit here is in another group of parameters.
        count = min(len(values) - start, len(flat) - offset)
        if count > 0 and _is_same(values[start : start + count], flat[offset : offset + count]):
            pieces.append(replace(piece, place=range(start, start + count), offset=offset))
            offset += count
        elif not pieces:
            return None
        start = 0
    return None if flat[offset:].any() else pieces
