"""Follows the weights between one step and the next, and from the last step to the script's end."""

import math
import weakref

from torch import nn

from rankcheck._probe.digests import trace
from rankcheck._probe.digests.files import Files
from rankcheck._probe.digests.gradients import Entry, ParameterTable
from rankcheck._probe.digests.summaries import Summary, summarize
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import before


def spoiled(entries: list[Entry], weights: list[Summary]) -> list[int]:
    """The weights that have got NaNs since their last step. An infinity may be a mask."""
    return [
        index
        for index, (entry, now) in enumerate(zip(entries, weights, strict=True))
        if entry.stepped.digest and entry.stepped.is_finite and math.isnan(now.squares)
    ]


class Weights:
    def __init__(self, table: ParameterTable, files: Files) -> None:
        self._table = table
        self._files = files
        self._reads = 0  # Of checkpoints, at the last step.
        self._held: dict[str, list[weakref.ref[Entry]]] = {}  # By the optimizer's key.

    @property
    def has_loaded(self) -> bool:
        return self._files.reads > 0

    def after_step(self, optimizer: str, entries: list[Entry], weights: list[Summary]) -> None:
        self._reads = self._files.reads
        self._held[optimizer] = [weakref.ref(entry) for entry in entries]
        for entry, summary in zip(entries, weights, strict=True):
            entry.stepped, entry.reloaded = summary, False

    @guarded
    def _loading(self, module: nn.Module, /, *_: object, **__: object) -> None:
        """Weights that have changed since the step may have been averaged, and then saved."""
        if self._files.reads > self._reads:
            for entry in self._table.known(module.parameters()):
                entry.reloaded |= summarize(entry.parameter).digest == entry.stepped.digest

    def record_final(self) -> None:
        for optimizer, references in self._held.items():
            entries = [reference() for reference in references]
            parameters = [entry.parameter if entry else None for entry in entries]
            weights = [summarize(each) for each in parameters]
            compared = parameters if trace.process.size > 1 else []
            trace.record(
                "weights",
                optimizer=optimizer,
                digests=[each.digest if each.is_finite else 0 for each in weights],
                whole=[summarize(each, whole=True).digest for each in compared],
                reloaded=any(entry.reloaded for entry in entries if entry),
            )

    def install(self) -> None:
        before(nn.Module, "load_state_dict", self._loading)
