"""A rank's piece of a whole tensor, and two things that do not depend on how that is cut up.

A sketch is a few random projections of a tensor. The sketches of its pieces add up to that of the
whole, and the distance between two sketches is about that between their tensors. So runs with
different layouts can be compared with no communication, and without storing a tensor.

A pattern is a pseudo-random value for each element of the whole. Every rank, in any layout, can
make its own piece of it.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

_SKETCH_ROWS, _SKETCH_COLUMNS = 12, 8
_BLOCK_ELEMENTS = 1 << 18  # So that no temporary grows with the model.
_MOST_KEPT_INDICES = 4096  # A piece with more rows and columns has its blocks made anew each time.

Indices = range | tuple[int, ...]
Place = tuple[Indices, ...] | range  # The indices along each axis, or a range of the flat whole.


@dataclass(frozen=True)
class Piece:
    name: str  # Of the whole, as is the next.
    shape: tuple[int, ...]
    place: Place
    offset: int = 0  # Where it starts in the rank's tensor, which may hold several pieces.
    is_guess: bool = False

    @staticmethod
    def whole(name: str, shape: tuple[int, ...], *, is_guess: bool = False) -> "Piece":
        return Piece(name, tuple(shape), tuple(range(size) for size in shape), is_guess=is_guess)

    @property
    def count(self) -> int:
        if isinstance(self.place, range):
            return len(self.place)
        return math.prod(len(indices) for indices in self.place)

    @property
    def region(self) -> str:
        """The same for the replicas of one piece."""
        if self.count == math.prod(self.shape):
            return "all"
        return hashlib.sha256(repr(self.place).encode()).hexdigest()[:12]

    def cut_from(self, whole: Tensor) -> Tensor:
        if isinstance(self.place, range):
            return whole.reshape(-1)[self.place.start : self.place.stop]
        for axis, indices in enumerate(self.place):
            if isinstance(indices, range):
                whole = whole.narrow(axis, min(indices.start, whole.size(axis)), len(indices))
            else:
                whole = whole.index_select(axis, _indices(indices))
        return whole

    def within(self, flat: Tensor) -> Tensor:
        return flat[self.offset : self.offset + self.count]

    def blocks(self, flat: Tensor) -> Iterator[tuple[Tensor, "_Block"]]:
        """Views of `flat`, each with its place in the whole."""
        own = self.within(flat)
        is_small = sum(self.shape[:1]) + math.prod(self.shape[1:]) <= _MOST_KEPT_INDICES
        start = 0
        for block in (_kept_blocks if is_small else _blocks)(self.shape, self.place):
            rows, columns = len(block.rows), len(block.columns)
            yield own[start : start + rows * columns].view(rows, columns), block
            start += rows * columns


@dataclass(frozen=True)
class _Block:
    """Some rows and columns of the whole, taken as a matrix. Their numbers are scrambled."""

    rows: Tensor
    columns: Tensor

    @functools.cached_property
    def projections(self) -> tuple[Tensor, Tensor]:
        left = _uniform(_scramble(_indices(range(_SKETCH_ROWS)), salt=2), self.rows)
        right = _uniform(self.columns, _scramble(_indices(range(_SKETCH_COLUMNS)), salt=3))
        return left.double(), right.double()

    def pattern(self, salt: int) -> Tensor:
        factor = int.from_bytes(hashlib.sha256(str(salt).encode()).digest()[:8], signed=True)
        return _uniform(self.rows * (factor | 1), self.columns)


def _rectangles(shape: tuple[int, ...], place: Place) -> Iterator[tuple[Tensor, Tensor]]:
    if isinstance(place, range):
        width = math.prod(shape[1:])
        start = place.start
        while start < place.stop:  # A part of a row, whole rows, and a part of a row.
            row, column = divmod(start, width)
            left = place.stop - start
            columns = range(column, min(width, column + left))
            rows = range(row, row + (left // width if len(columns) == width else 1))
            yield _indices(rows), _indices(columns)
            start += len(rows) * len(columns)
    elif all(place):
        flat = _indices(range(1))
        for size, indices in zip(shape[1:], place[1:], strict=True):
            flat = (flat[:, None] * size + _indices(indices)).flatten()
        yield _indices(place[0] if place else range(1)), flat


def _blocks(shape: tuple[int, ...], place: Place) -> Iterator[_Block]:
    for rows, columns in _rectangles(shape, place):
        scrambled = _scramble(columns, salt=1)
        for some in torch.split(rows, max(1, _BLOCK_ELEMENTS // len(columns))):
            yield _Block(_scramble(some, salt=0), scrambled)


@functools.lru_cache(maxsize=128)
def _kept_blocks(shape: tuple[int, ...], place: Place) -> list[_Block]:
    return list(_blocks(shape, place))


def _indices(indices: Indices) -> Tensor:
    if isinstance(indices, range):
        return torch.arange(indices.start, indices.start + len(indices), device="cpu")
    return torch.tensor(indices, device="cpu")


def _scramble(indices: Tensor, salt: int) -> Tensor:
    bits = (indices + 1 + (salt << 32)) * 0x2545F4914F6CDD1D
    bits = (bits ^ (bits >> 29)) * 0x5851F42D4C957F2D
    return (bits ^ (bits >> 32)) | 1


def _uniform(rows: Tensor, columns: Tensor) -> Tensor:
    """Between -1 and 1. Integer arithmetic makes it the same bits in any shape."""
    return (rows[:, None] * columns).bitwise_right_shift_(48).float().add_(0.5).div_(2**15)


def sketch(piece: Piece, tensor: Tensor) -> list[float]:
    """`tensor` is the rank's own, which holds the piece."""
    total = torch.zeros(_SKETCH_ROWS, _SKETCH_COLUMNS, dtype=torch.float64, device="cpu")
    for own, block in piece.blocks(tensor.detach().to_dense().reshape(-1)):
        left, right = block.projections
        total.addmm_(left, own.cpu().double() @ right)
    values: list[float] = (total * 3 / math.sqrt(total.numel())).flatten().tolist()
    return values


def overwrite(
    piece: Piece, tensor: Tensor, salt: int, function: Callable[[Tensor, Tensor], Tensor]
) -> None:
    """Replaces the piece's values by `function(values, pattern)`. Each salt has its own pattern."""
    dense = tensor.detach().contiguous()
    for own, block in piece.blocks(dense.view(-1)):
        own.copy_(function(own, block.pattern(salt).to(own.device)))
    if not tensor.is_contiguous():
        tensor.detach().copy_(dense)
