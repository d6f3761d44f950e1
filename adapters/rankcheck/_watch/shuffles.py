"""Observes the order in which each epoch of training goes through its data."""

import itertools
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _device, data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from rankcheck._watch import places, trace
from rankcheck._watch.batches import Batches
from rankcheck._watch.patching import guarded, wrap
from rankcheck._watch.summaries import combine, summarize, tensors_in

_ENOUGH_INDICES = 16
_FEWEST_INDICES = 8  # Fewer may come in the same order by chance.
_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass
class _Epoch:
    dataset: int
    shuffler: str | None
    workers: int
    source: str | None
    first_step: int
    indices: list[int] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)  # Digests of the first few.
    passes: int | None = None  # The count of backward passes at the last batch.
    trained_batches: int = 0


def _shuffler(loader: Any) -> str | None:
    """The sampler that is meant to shuffle, under whatever wraps it."""
    sampler = loader.batch_sampler if loader.batch_sampler is not None else loader.sampler
    found = None
    for _ in range(8):
        shuffles = isinstance(sampler, _SHUFFLERS) or hasattr(sampler, "set_epoch")
        if shuffles and getattr(sampler, "shuffle", True):
            found = type(sampler).__name__
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return found


def _is_shuffled(indices: list[int]) -> bool:
    """A sampler that pads its shard goes back to the start once."""
    descents = sum(a > b for a, b in itertools.pairwise(indices))
    return len(indices) >= _FEWEST_INDICES and 1 < descents < len(indices) - 1


class Shuffles:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._steps = 0
        self._epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
        self._permutation: tuple[str, int] | None = None

    @guarded
    def _begin(self, iterator: Any, loader: Any) -> None:
        self._epochs[iterator] = _Epoch(
            id(loader.dataset), _shuffler(loader), loader.num_workers, places.source(), self._steps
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
    def _permuted(self, order: Tensor, source: str) -> None:
        if order.numel() >= _FEWEST_INDICES:
            self._permutation = source, summarize(order).digest

    def after_step(self) -> None:
        """A permutation of the script's own orders the data if it decides on the next batch."""
        self._steps += 1
        if self._permutation is not None and self._batches.last:
            source, order = self._permutation
            order = combine(order, self._batches.last)
            trace.record(
                "epoch",
                data=source,
                shuffler="torch.randperm",
                order=order,
                source=source,
                steps_ago=1,
            )
        self._permutation = None

    def install(self) -> None:
        @wrap(_BaseDataLoaderIter, "__init__")
        def create(original: Callable[..., None], iterator: Any, loader: Any) -> None:
            original(iterator, loader)
            self._begin(iterator, loader)

        @wrap(_BaseDataLoaderIter, "_reset")  # For workers, which may persist across epochs.
        def reset(
            original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kw: Any
        ) -> None:
            original(iterator, loader, *args, **kw)
            self._begin(iterator, loader)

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

        self._install_permutations()

    def _install_permutations(self) -> None:
        # `torch.set_default_device` and TorchScript know the function by its identity.
        _device._device_constructors()

        @wrap(torch, "randperm")
        def permute(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
            order = original(*args, **kwargs)
            if not torch.compiler.is_compiling() and not self._batches.busy:
                caller = sys._getframe(2)
                if places.is_users(caller):
                    self._permuted(order, places.place(caller))
            return order

        torch.jit._builtins._register_builtin(torch.randperm, "aten::randperm")
