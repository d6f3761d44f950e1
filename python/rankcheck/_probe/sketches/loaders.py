"""Takes a loader's samples before they are collated, so that ragged batches can be shared out.

It also lists the samples of the first epoch, to show whether the ranks together see them all.
"""

import itertools
import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from rankcheck._probe.digests import stacks
from rankcheck._probe.digests.summaries import tensors_in
from rankcheck._probe.patching import wrap
from rankcheck._probe.sketches import feeding, provenance, store
from rankcheck._probe.sketches.inputs import Inputs
from rankcheck._probe.sketches.provenance import Mark, Origin

_STATE = "_rankcheck_epoch"
# An epoch is read to its end only if that is quick.
_MOST_SAMPLES = 1 << 16
_MOST_INDICES = 1 << 21
_MOST_SECONDS = 2


@dataclass
class _Epoch:
    collate: Callable[[Any], Any]
    source: str | None
    digests: list[int] = field(default_factory=list)
    indices: list[Any] = field(default_factory=list)
    batch_size: int = 0
    is_over: bool = False


def _as_they_are(samples: Any) -> Any:
    return samples


def _random_states() -> object:
    numpy = sys.modules.get("numpy.random")
    states = (torch.get_rng_state(), random.getstate(), numpy and numpy.get_state())
    return store.digest_of(states)


class Loaders:
    def __init__(self, inputs: Inputs, *, lists_epoch: bool) -> None:
        self.is_loading = False
        self._inputs = inputs
        self._lists_epoch = lists_epoch
        self._latest: Any = None  # The iterator that gave a batch last, until the first step.
        self._has_stepped = False

    def install(self) -> None:
        @wrap(_BaseDataLoaderIter, "__init__")
        def begin(original: Callable[..., None], iterator: Any, loader: Any) -> None:
            with provenance.unobserved():
                original(iterator, loader)
            if iterator._auto_collation:
                setattr(iterator, _STATE, _Epoch(iterator._collate_fn, stacks.source()))
                iterator._collate_fn = _as_they_are

        @wrap(_BaseDataLoaderIter, "_next_index")
        def next_index(original: Callable[..., Any], iterator: Any) -> Any:
            indices = original(iterator)
            epoch = self._listed(iterator)
            if epoch is not None and not epoch.is_over:
                epoch.indices += indices
            return indices

        wrap(_BaseDataLoaderIter, "__next__")(self._next_batch)

    def _listed(self, iterator: Any) -> _Epoch | None:
        is_listed = self._lists_epoch and (iterator is self._latest or not self._has_stepped)
        return getattr(iterator, _STATE, None) if is_listed else None

    def _fetch(self, original: Callable[..., Any], iterator: Any) -> Any:
        epoch = self._listed(iterator)
        try:
            samples = original(iterator)
        except StopIteration:
            if epoch is not None:
                epoch.is_over = True
            raise
        if epoch is not None and not epoch.is_over and isinstance(samples, list):
            epoch.digests += map(store.digest_of, samples)
            epoch.batch_size = max(epoch.batch_size, len(samples))
        return samples

    def _next_batch(self, original: Callable[..., Any], iterator: Any) -> Any:
        epoch: _Epoch | None = getattr(iterator, _STATE, None)
        was_loading, self.is_loading = self.is_loading, True
        try:
            with provenance.unobserved():
                samples = self._fetch(original, iterator)
                if epoch is None:
                    return samples
                is_seen = isinstance(samples, list) and not was_loading
                if is_seen:
                    self._inputs.begin_training()
                    samples, is_seen = self._inputs.take(feeding.SAMPLES, samples)
                before = _random_states()
                batch = epoch.collate(samples)
                is_seen = is_seen and _random_states() == before  # Unless it masks or mixes them.
        finally:
            self.is_loading = was_loading
        for tensor in tensors_in(batch, depth=4) if is_seen else ():
            provenance.mark(tensor, Mark(Origin.SEEN))
        if not self._has_stepped and torch.is_grad_enabled():
            self._latest = iterator
        return batch

    def after_step(self) -> None:
        self._has_stepped = True

    def first_epoch(self) -> list[dict[str, object]]:
        """Its samples by their contents, and by their indices, as far as each can be had."""
        iterator, epoch = self._latest, self._listed(self._latest)
        if epoch is None:
            return []
        deadline = time.monotonic() + _MOST_SECONDS
        is_stream = isinstance(iterator._dataset, IterableDataset)
        self.is_loading = True
        while not epoch.is_over and len(epoch.digests) < _MOST_SAMPLES:
            if time.monotonic() > deadline or (
                not is_stream and len(iterator._dataset) > _MOST_SAMPLES
            ):
                break
            try:
                self._fetch(type(iterator)._next_data, iterator)
            except StopIteration:
                break
            except Exception:  # Its workers or its files may have gone with the script.
                return []
        lists = {"contents": epoch.digests} if epoch.is_over else {}
        if not is_stream:
            rest = itertools.chain.from_iterable(() if epoch.is_over else iterator._sampler_iter)
            indices = [*epoch.indices, *itertools.islice(rest, _MOST_INDICES)]
            if len(indices) < _MOST_INDICES and all(type(each) is int for each in indices):
                lists[f"indices below {len(iterator._dataset)}"] = indices
        return [
            {
                "identity": name,
                "samples": samples,
                "batch_size": epoch.batch_size,
                "source": epoch.source,
            }
            for name, samples in lists.items()
        ]
