"""Observes the order in which each epoch of training goes through its data."""

import itertools
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

from torch import Tensor
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from rankcheck._probe.digests import permutations, stacks, trace
from rankcheck._probe.digests.batches import Batches
from rankcheck._probe.digests.summaries import combine, summarize, tensors_in
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import after, wrap

_ENOUGH_INDICES = 16
_FEWEST_INDICES = 8  # Fewer may come in the same order by chance.
_MOST_PERMUTATIONS = 64
_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass
class _Epoch:
    dataset: int
    shuffler: str | None
    splits: bool  # Its sampler gives each rank a part.
    workers: int
    source: str | None
    first_step: int
    indices: list[int] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)  # Digests of the first few.
    passes: int | None = None  # The count of backward passes at the last batch.
    trained_batches: int = 0


@dataclass(frozen=True)
class _Permutation:
    shuffler: str
    source: str
    digest: int
    length: int
    evaluations: int  # Before it.


def _samplers(loader: Any) -> Iterator[Any]:
    """The loader's sampler, then the one that it wraps, and so on."""
    sampler = loader.batch_sampler if loader.batch_sampler is not None else loader.sampler
    for _ in range(8):
        yield sampler
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))


def _splits(sampler: Any) -> bool:
    """Whether it gives each rank a part of the data, as a DistributedSampler does."""
    parts = getattr(sampler, "num_replicas", getattr(sampler, "num_processes", None))
    return isinstance(parts, int) and parts == trace.process.size > 1


def _digest(order: Any) -> int:
    """0 for one that is too short. Items that are no numbers count by their identity."""
    is_array = isinstance(order, Tensor) or hasattr(order, "tobytes")
    if not (getattr(order, "ndim", 0) > 0 if is_array else isinstance(order, list)):
        return 0
    if len(order) < _FEWEST_INDICES:
        return 0
    if isinstance(order, Tensor):
        return summarize(order).digest
    if is_array:
        return zlib.crc32(order[:_ENOUGH_INDICES].tobytes())
    first = itertools.islice(order, _ENOUGH_INDICES)
    return combine(*(hash(each) if isinstance(each, Number | str) else id(each) for each in first))


def _shuffler(loader: Any) -> str | None:
    """The sampler that is meant to shuffle."""
    found = None
    for sampler in _samplers(loader):
        shuffles = isinstance(sampler, _SHUFFLERS) or hasattr(sampler, "set_epoch")
        if shuffles and getattr(sampler, "shuffle", True):
            found = type(sampler).__name__
    return found


def _is_shuffled(indices: list[int]) -> bool:
    """A sampler that pads its shard goes back to the start once."""
    descents = sum(a > b for a, b in itertools.pairwise(indices))
    return len(indices) >= _FEWEST_INDICES and 1 < descents < len(indices) - 1


class Shuffles:
    def __init__(self, batches: Batches) -> None:
        self.splits_data = False  # Training draws from a sampler that gives each rank a part.
        self._batches = batches
        self._steps = 0
        self._epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
        self._permutations: deque[_Permutation] = deque(maxlen=_MOST_PERMUTATIONS)  # This step's.
        self._last_source: str | None = None  # Of the step before's.
        self._has_shuffling_loader = False

    @guarded
    def _begin(self, iterator: Any, loader: Any, *_: object, **__: object) -> None:
        self._has_shuffling_loader |= _shuffler(loader) is not None
        self._epochs[iterator] = _Epoch(
            id(loader.dataset),
            _shuffler(loader),
            any(map(_splits, _samplers(loader))),
            loader.num_workers,
            stacks.source(),
            self._steps,
        )

    @guarded
    def _drew(self, iterator: Any, index: object) -> None:
        epoch = self._epochs.get(iterator)
        if epoch is not None and len(epoch.indices) < _ENOUGH_INDICES:
            drawn = index if isinstance(index, list) else [index]
            epoch.indices += [each for each in drawn if isinstance(each, int)]

    @guarded
    def _delivered(self, iterator: Any, batch: object, *, is_last: bool) -> None:
        """A loader is for training if backward passes come between its batches."""
        epoch = self._epochs.get(iterator)
        if epoch is None:
            return
        epoch.trained_batches += epoch.passes not in (None, self._batches.passes)
        epoch.passes = self._batches.passes
        self.splits_data |= epoch.splits and epoch.trained_batches > 0
        wanted_batches = epoch.workers + 1 if epoch.workers > 1 else 0
        if len(epoch.batches) < wanted_batches and not is_last:
            epoch.batches.append(combine(*(summarize(each).digest for each in tensors_in(batch))))
        has_order = epoch.shuffler is None or len(epoch.indices) >= _ENOUGH_INDICES
        is_known = is_last or (has_order and len(epoch.batches) == wanted_batches)
        if is_known and epoch.trained_batches > 1:
            del self._epochs[iterator]
            indices = epoch.indices[:_ENOUGH_INDICES]
            trace.record(
                "epoch",
                data=str(epoch.dataset),
                shuffler=epoch.shuffler if _is_shuffled(indices) else None,
                order=combine(*indices),
                workers=epoch.workers,
                batches=epoch.batches,
                source=epoch.source,
                steps_ago=self._steps - epoch.first_step,
            )

    @guarded
    def _permuted(self, shuffler: str, source: str, order: Any) -> None:
        if not self._batches.busy and (digest := _digest(order)):
            permutation = _Permutation(
                shuffler, source, digest, len(order), self._batches.evaluations
            )
            self._permutations.append(permutation)

    def after_step(self) -> None:
        """A permutation of the script's own orders the data, if it is of more than one batch.

        One that an evaluation has followed may have been for that.
        """
        self._steps += 1
        batches = self._batches
        since = [each for each in self._permutations if each.evaluations == batches.evaluations]
        ordering = [each for each in since if each.length > batches.last_size] or since[-1:]
        if ordering and batches.last:
            last = ordering[-1]
            order = combine(*(each.digest for each in ordering))
            # If it may be for something else, only a batch that comes again as well tells.
            is_for_epoch = last.length > batches.last_size and last.source != self._last_source
            if self._has_shuffling_loader or not is_for_epoch:
                order = combine(order, batches.last)
            trace.record(
                "epoch",
                data=last.source,
                shuffler=last.shuffler,
                order=order,
                source=last.source,
                steps_ago=1,
            )
        self._last_source = ordering[-1].source if ordering else None
        self._permutations.clear()

    def install(self) -> None:
        after(_BaseDataLoaderIter, "__init__", self._begin)
        after(_BaseDataLoaderIter, "_reset", self._begin)  # Workers may persist across epochs.

        @wrap(_BaseDataLoaderIter, "_next_index")
        def draw(original: Callable[[Any], Any], iterator: Any) -> Any:
            index = original(iterator)
            self._drew(iterator, index)
            return index

        @wrap(_BaseDataLoaderIter, "__next__")
        def deliver(original: Callable[[Any], Any], iterator: Any) -> Any:
            try:
                batch = original(iterator)
            except StopIteration:
                self._delivered(iterator, None, is_last=True)
                raise
            self._delivered(iterator, batch, is_last=False)
            return batch

        permutations.install(self._permuted)
