"""Decides what a rank gets in the place of each of its own inputs. No input changes its shape.

Both plans start from the plain run, in which the ranks had their own inputs. It shows which ranks
share a batch, as those of tensor parallelism do, and how the script divides its work.
"""

import math
from collections import Counter
from statistics import mode
from typing import Any, Protocol

import torch
from torch import Tensor

from rankcheck._probe.sketches.store import Entry, Recorded, Value, digest_of, shape_of

# A site's name starts with its kind.
SAMPLES, MOVE, ARGUMENT, OPERAND, DRAW, COIN = "samples", "move", "call", "operand", "draw", "coin"
EVALUATING = " without gradients"


class CannotFeedError(Exception):
    """The other run has no input that fits."""


class Plan(Protocol):
    def value(self, site: str, number: int, own: Value) -> Value:
        """For the site's input of that number. Raises CannotFeedError."""


def _data_ranks(plain: list[Recorded]) -> tuple[list[int], int]:
    """For each rank, which of the distinct batches it has, and how many of those there are."""
    found: dict[int, int] = {}
    size = 1
    sites = dict.fromkeys(site for rank in plain for site in rank.sites)
    # With no other data, the first draw is the batch. Later ones may be a rank's own noise.
    draws = [] if any(map(_has_data, plain)) else [s for s in sites if s.startswith(DRAW)][:1]
    for kind in (SAMPLES, MOVE, ARGUMENT, OPERAND, *draws):
        for site in sites:
            holders = [i for i, rank in enumerate(plain) if site in rank.sites]
            if not site.startswith(kind) or site.endswith(EVALUATING) or found.keys() >= {*holders}:
                continue
            count = min(len(plain[i].sites[site]) for i in holders)
            streams = [tuple(e.digest for e in plain[i].sites[site][:count]) for i in holders]
            distinct = list(dict.fromkeys(streams))
            # An operand may be a rank's own part of something, but only data is a first input.
            if len(distinct) > 1 and (kind != OPERAND or not _has_data(plain[holders[0]])):
                size = max(size, len(distinct))
                found |= {i: distinct.index(each) for i, each in zip(holders, streams, strict=True)}
        if found:
            break
    return [found.get(rank, 0) for rank in range(len(plain))], size


def _has_data(rank: Recorded) -> bool:
    return any(site.startswith((SAMPLES, MOVE, ARGUMENT)) for site in rank.sites)


def _cut_axis(whole: list[int], part: list[int]) -> int | None:
    """The one axis along which `part` is an even share of `whole`."""
    axes = [i for i, sizes in enumerate(zip(whole, part, strict=False)) if sizes[0] != sizes[1]]
    if len(whole) != len(part) or len(axes) != 1 or part[axes[0]] == 0:
        return None
    return axes[0] if whole[axes[0]] % part[axes[0]] == 0 else None


def _rows(value: Value, axis: int) -> list[int]:
    return list(map(digest_of, value.unbind(axis) if isinstance(value, Tensor) else value))


class FromReference:
    """Each rank gets a copy of the one rank's input, a slice of it, or one of its micro-batches."""

    def __init__(
        self, reference: Recorded, plain: list[Recorded], rank: int, *, always: bool
    ) -> None:
        self._reference, self._plain, self._own = reference, plain, plain[rank]
        data_ranks, self.data_size = _data_ranks(plain)
        self.data_rank = data_ranks[rank]
        self._pace = mode(reference.windows) / max(mode(each.windows) for each in plain)
        self.takes_turns = self.data_size > 1 and self._pace == self.data_size
        self._cut_axes: set[int] = set()
        # A script may give its ranks the very samples that one rank has, in a way of its own.
        self._feeds = always or self.takes_turns
        self._feeds = self._feeds or not all(map(self._is_shared_out, reference.sites))
        if self._feeds:
            self._cut_axes.clear()
        self.has_same_batch = self.data_size == 1 or self.takes_turns or not self._feeds

    @property
    def splits_batch(self) -> bool:
        return bool(self._cut_axes) or self.takes_turns

    @property
    def splits_sequence(self) -> bool:
        return not self._feeds and bool(self._cut_axes - {0})

    def keeps_pace(self, windows: list[int]) -> bool:
        """Whether the latest step has the reference's micro-batches. Several ranks come to the end
        of an epoch sooner, which may cut an accumulation short.
        """
        due = self._reference.windows[len(windows) - 1 : len(windows)]
        if not self._feeds or self.data_size == 1 or self._pace < 1 or not due:
            return True
        return due == [windows[-1] * (self.data_size if self.takes_turns else 1)]

    def _is_shared_out(self, site: str) -> bool:
        wholes = self._reference.sites[site]
        is_number = math.prod(wholes[0].shape) <= 1 and not site.startswith(SAMPLES)
        if site.startswith(COIN) or site.endswith(EVALUATING) or is_number:
            return True
        holders = [rank for rank in self._plain if site in rank.sites]
        if site.startswith(OPERAND):
            # Ranks that split a layer may each make something of their own from the labels.
            is_label = not self._reference.load(wholes[0]).is_floating_point()
            if (is_label and self.data_size == 1) or (len(wholes) == 1 and not holders):
                return True
        if not holders:  # It may come in on another line.
            digests = {e.digest for rank in self._plain for all in rank.sites.values() for e in all}
            return all(whole.digest in digests for whole in wholes)
        count = min(len(rank.sites[site]) for rank in holders)
        return all(
            self._make_up(whole, [(rank, rank.sites[site][number]) for rank in holders])
            for number, whole in enumerate(wholes[:count])
        ) or any(self._has_in_pieces(rank, site) for rank in holders)

    def _has_in_pieces(self, rank: Recorded, site: str) -> bool:
        """One rank has all of each batch, cut up as a pipeline's schedule does."""
        wholes, pieces = self._reference.sites[site], rank.sites[site]
        if self.data_size > 1 or not all(each.shape for each in (*wholes, *pieces)):
            return False
        due = [row for each in wholes for row in _rows(self._reference.load(each), 0)]
        own = [row for each in pieces for row in _rows(rank.load(each), 0)]
        # A schedule may first run a batch only to learn the shapes.
        return own[-len(due) :] == due and len(own) < 1.5 * len(due)

    def _make_up(self, whole: Entry, parts: list[tuple[Recorded, Entry]]) -> bool:
        distinct = {entry.digest: (rank, entry) for rank, entry in parts}
        if distinct.keys() == {whole.digest}:
            return True
        axis = _cut_axis(whole.shape, parts[0][1].shape)
        if axis is None or any(len(entry.shape) != len(whole.shape) for _, entry in parts):
            return False
        due = Counter(_rows(self._reference.load(whole), axis))
        for some in (distinct.values(), parts):  # Two ranks' labels may be equal by chance.
            if Counter(row for rank, entry in some for row in _rows(rank.load(entry), axis)) == due:
                self._cut_axes.add(axis)
                return True
        return False

    def value(self, site: str, number: int, own: Value) -> Value:
        if not self._feeds and not site.startswith(COIN):
            return own
        asked, given = len(self._own.sites.get(site, [])), len(self._reference.sites.get(site, []))
        if site.startswith(DRAW) and self.data_size > 1 and asked == given * self.data_size:
            raise CannotFeedError  # It draws for every rank, and keeps its own.
        if self.takes_turns and 2 * given > (1 + self.data_size) * asked:
            per_pass = max(1, asked // sum(self._own.windows))
            turn, within_turn = divmod(number, per_pass)
            number = (turn * self.data_size + self.data_rank) * per_pass + within_turn
        entry = self._reference.entry(site, number)
        is_constant = asked > 1 and not self._own.varies(site) and not self._reference.varies(site)
        if entry is None or (is_constant and site.startswith(OPERAND) and self.data_size == 1):
            if is_constant or site.startswith(COIN):
                return own
            raise CannotFeedError
        whole, shape = self._reference.load(entry), shape_of(own)
        if entry.shape == shape:
            # A value such as this rank's count of targets cannot come from the run on one rank.
            is_count = math.prod(shape) == 1 and site.startswith(OPERAND) and self.splits_batch
            if is_count and entry.digest != digest_of(own):
                raise CannotFeedError
            return whole
        axis = _cut_axis(entry.shape, shape)
        if axis is None or entry.shape[axis] != shape[axis] * self.data_size:
            if is_constant or (asked == given == 1 and site.startswith(OPERAND)):
                return own
            raise CannotFeedError
        self._cut_axes.add(axis)
        self.has_same_batch = True
        start = self.data_rank * shape[axis]
        if isinstance(whole, Tensor):
            return whole.narrow(axis, start, shape[axis])
        return whole[start : start + shape[axis]]


class Dealt:
    """Each batch takes its first rows from the next rank's, so a step keeps its samples.

    With `within_rank`, those rows go to the end of their own batch. That must change nothing, and
    shows that rows are samples and that all of a sample's inputs move together.
    """

    def __init__(self, plain: list[Recorded], rank: int, *, within_rank: bool) -> None:
        self._plain, self._own, self._within_rank = plain, plain[rank], within_rank
        self._data_ranks, size = _data_ranks(plain)
        self._next = (self._data_ranks[rank] + 1) % size
        self._differing = {site for each in plain for site in each.sites if self._differs(site)}
        # The same share of every input, or a flattened one would part from its samples.
        self._parts = {flag: self._share(evaluating=flag) for flag in (False, True)}
        self._per_pass = {
            site: len(entries) // sum(self._own.windows)
            for site, entries in self._own.sites.items()
            if not site.endswith(EVALUATING)
        }
        self._alternates = all(self._per_pass.get(site, 1) for site in self._differing)

    def _differs(self, site: str) -> bool:
        """Between the ranks. Their own parts of a table of constants do not count."""
        holders = [rank for rank in self._plain if site in rank.sites]
        streams = {tuple(entry.digest for entry in rank.sites[site]) for rank in holders}
        is_data = not site.startswith(OPERAND) or any(rank.varies(site) for rank in holders)
        return is_data and len(streams) > 1 and not site.startswith(COIN)

    def _share(self, *, evaluating: bool) -> int:
        usual = [
            Counter(entry.shape[0] for entry in entries if entry.shape).most_common(1)
            for rank in self._plain
            for site, entries in rank.sites.items()
            if site in self._differing and site.endswith(EVALUATING) == evaluating
        ]
        rows = math.gcd(*(each[0][0] for each in usual if each))
        return next((parts for parts in range(2, rows + 1) if rows % parts == 0), 1)

    def _stays(self, site: str, number: int) -> bool:
        """Batches of one sample are traded whole. If all were, the ranks would only swap places."""
        is_training = site in self._per_pass
        return is_training and self._alternates and number // self._per_pass[site] % 2 == 1

    def value(self, site: str, number: int, own: Value) -> Value:
        mine = self._own.entry(site, number)
        if mine is None or mine.shape != shape_of(own):
            if site.startswith(COIN) or (site in self._own.sites and not self._own.varies(site)):
                return own
            raise CannotFeedError
        value = self._own.load(mine)
        parts = self._parts[site.endswith(EVALUATING)]
        divides = bool(mine.shape) and mine.shape[0] % parts == 0
        count = mine.shape[0] // parts if divides else 0
        if site not in self._differing:  # Noise that is equal on all ranks still goes with a row.
            if site.startswith(DRAW) and self._per_pass.get(site) == len(self._plain):
                raise CannotFeedError  # It may draw for every rank, and keep its own.
            moves = self._within_rank and site.startswith(DRAW)
            return _join(value[count:], value[:count]) if moves and divides else value

        holders = {i: rank for i, rank in enumerate(self._plain) if site in rank.sites}
        entries = [rank.entry(site, number) for rank in holders.values()]
        giver = next((r for i, r in holders.items() if self._data_ranks[i] == self._next), None)
        if parts == 1 and self._stays(site, number):
            return value
        if not divides or giver is None or any(not e or e.shape != mine.shape for e in entries):
            raise CannotFeedError
        if self._within_rank:
            return _join(value[count:], value[:count])
        return _join(giver.load(giver.sites[site][number])[:count], value[count:])


def _join(first: Any, second: Any) -> Value:
    return torch.cat([first, second]) if isinstance(first, Tensor) else first + second
