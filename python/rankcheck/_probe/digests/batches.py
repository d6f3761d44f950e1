"""Digests of the data that reaches the models in training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rankcheck._probe.digests import models, trace
from rankcheck._probe.digests.summaries import combine, row_digests, summarize, tensors_in
from rankcheck._probe.digests.trace import guarded

# Samples are told apart until one comes again, or until there are this many.
_MOST_ROWS = 32768
_MOST_CALLS = 8


@dataclass(frozen=True)
class _Call:
    model: models.Model
    digest: int
    size: int
    rows: list[int]
    source: str | None


class Batches:
    def __init__(self) -> None:
        self.busy = False  # Within a model's call or a backward pass.
        self.passes = 0
        self.evaluations = 0  # Calls without gradients, of models that have been trained.
        self.last = 0  # The digest of the last pass's data.
        self.last_size = 0  # Its number of samples.
        self.autocast: set[torch.dtype] = set()  # A compiled graph does not show these.
        self._calls: list[_Call] = []  # The latest ones that no backward pass has followed yet.
        self._has_begun = False
        self._window = 0
        self._rows: set[int] | None = set()

    def commit(self) -> int:
        """A backward pass shows that the calls before it were for training."""
        calls, self._calls = self._calls, []
        self.passes += 1
        if calls:
            self.last = combine(*(call.digest for call in calls))
            self.last_size = calls[0].size
            self._window = combine(self._window, self.last)
            self._record_rows(calls)
        return self.last

    def take(self) -> int:
        """The digest of all data since the last call, or 0."""
        window, self._window = self._window, 0
        return window

    def _record_rows(self, calls: list[_Call]) -> None:
        if self._rows is None:
            return
        first = calls[0]
        # With several models, some of the inputs are noise or another model's output.
        is_plain = len(calls) < _MOST_CALLS and all(call.model is first.model for call in calls)
        count = len(self._rows) + len(first.rows)
        self._rows.update(first.rows)
        if is_plain and first.rows and len(self._rows) == count <= _MOST_ROWS:
            trace.record("samples", rows=first.rows, source=first.source)
        else:
            self._rows = None

    def _rows_of(self, inputs: list[Tensor]) -> list[int]:
        batched = [each for each in inputs if each.dim() > 0 and not each.is_nested]
        if self._rows is None or not batched or not 0 < len(batched[0]) <= _MOST_ROWS:
            return []
        columns = [row_digests(each) for each in batched if len(each) == len(batched[0])]
        return [combine(*row) for row in zip(*columns, strict=False)]

    @guarded
    def _called(self, module: nn.Module, arguments: object) -> None:
        model = models.model_of(module)
        if model is None:
            return
        models.note_call(model)
        if not torch.is_grad_enabled():
            self.evaluations += model.source is not None
            return
        for device in ("cuda", "cpu"):
            if torch.is_autocast_enabled(device):
                self.autocast.add(torch.get_autocast_dtype(device))
        if not self._has_begun:
            self._has_begun = True
            trace.record("training")
            models.record_traits(self.autocast)
        inputs = [each for each in tensors_in(arguments, depth=4) if each.grad_fn is None]
        if inputs:
            digest = combine(*(summarize(each).digest for each in inputs))
            size = len(inputs[0]) if inputs[0].dim() > 0 and not inputs[0].is_nested else 1
            self._calls.append(_Call(model, digest, size, self._rows_of(inputs), model.source))
            del self._calls[:-_MOST_CALLS]

    def install(self) -> None:
        # A global hook would see no keyword arguments, and torch.compile warns of one.
        original: Callable[..., Any] = nn.Module._call_impl

        def _call_impl(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self.busy or torch._C._get_tracing_state():
                return original(module, *args, **kwargs)
            self._called(module, (args, kwargs))
            self.busy = True
            first_node = torch._C._autograd._get_sequence_nr()
            try:
                return original(module, *args, **kwargs)
            finally:
                self.busy = False
                models.note_nodes(module, range(first_node, torch._C._autograd._get_sequence_nr()))

        nn.Module._call_impl = _call_impl  # type: ignore[method-assign, assignment]
