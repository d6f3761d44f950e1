"""A rank's piece of a whole tensor, and two things that do not depend on how that is cut up.

A sketch is a few random projections of a tensor. The sketches of its pieces add up to that of the
whole, and the distance between two sketches is about that between their tensors. So runs with
different layouts can be compared with no communication, and without storing a tensor.

A pattern is a pseudo-random value for each element of the whole. Every rank, in any layout, can
make its own piece of it.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

_SKETCH_ROWS, _SKETCH_COLUMNS = 12, 8
_BLOCK_ELEMENTS = 1 << 18  # So that no temporary grows with the model.

Indices = range | tuple[int, ...]


@dataclass(frozen=True)
class Piece:
    name: str  # Of the whole, as are the next.
    shape: tuple[int, ...]
    # Either the indices along each axis, or a range of the flattened whole.
    place: tuple[Indices, ...] | range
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

    def blocks(self, flat: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Views of `flat`, each with its rows and columns in the whole, taken as a matrix."""
        own = self.within(flat)
        for rows, columns in self._rectangles():
            for some in torch.split(rows, max(1, _BLOCK_ELEMENTS // len(columns))):
                block, own = own.tensor_split([len(some) * len(columns)])
                yield block.view(len(some), len(columns)), some, columns

    def _rectangles(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.count == 0:
            return
        if isinstance(self.place, range):
            width = math.prod(self.shape[1:])
            start = self.place.start
            while start < self.place.stop:  # A part of a row, whole rows, and a part of a row.
                row, column = divmod(start, width)
                left = self.place.stop - start
                columns = range(column, min(width, column + left))
                rows = range(row, row + (left // width if len(columns) == width else 1))
                yield _indices(rows), _indices(columns)
                start += len(rows) * len(columns)
            return
        flat = _indices(range(1))
        for size, indices in zip(self.shape[1:], self.place[1:], strict=True):
            flat = (flat[:, None] * size + _indices(indices)).flatten()
        yield _indices(self.place[0] if self.place else range(1)), flat


def _indices(indices: Indices) -> Tensor:
    if isinstance(indices, range):
        return torch.arange(indices.start, indices.start + len(indices), device="cpu")
    return torch.tensor(indices, device="cpu")


def _scramble(indices: Tensor, salt: int) -> Tensor:
    bits = (indices + 1 + (salt << 32)) * 0x2545F4914F6CDD1D
    bits = (bits ^ (bits >> 29)) * 0x5851F42D4C957F2D
    return (bits ^ (bits >> 32)) | 1


def _uniform(rows: Tensor, columns: Tensor, salt: int) -> Tensor:
    """Between -1 and 1. Integer arithmetic makes it the same bits in any shape."""
    bits = _scramble(rows, 2 * salt)[:, None] * _scramble(columns, 2 * salt + 1)
    return bits.bitwise_right_shift_(48).float().add_(0.5).div_(2**15)


def sketch(piece: Piece, tensor: Tensor) -> list[float]:
    """`tensor` is the rank's own, which holds the piece."""
    total = torch.zeros(_SKETCH_ROWS, _SKETCH_COLUMNS, dtype=torch.float64, device="cpu")
    for block, rows, columns in piece.blocks(tensor.detach().to_dense().reshape(-1)):
        left = _uniform(_indices(range(_SKETCH_ROWS)), rows, salt=0).double()
        right = _uniform(columns, _indices(range(_SKETCH_COLUMNS)), salt=1).double()
        total += left @ (block.cpu().double() @ right)
    values: list[float] = (total * 3 / math.sqrt(total.numel())).flatten().tolist()
    return values


def overwrite(
    piece: Piece, tensor: Tensor, salt: int, function: Callable[[Tensor, Tensor], Tensor]
) -> None:
    """Replaces the piece's values by `function(values, pattern)`. Each salt has its own pattern."""
    dense = tensor.detach().contiguous()
    for block, rows, columns in piece.blocks(dense.view(-1)):
        block.copy_(function(block, _uniform(rows, columns, salt + 2).to(block.device)))
    if not tensor.is_contiguous():
        tensor.detach().copy_(dense)
