"""Records what goes into the models for each update, and the losses that come of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rankcheck._probe.digests import stacks
from rankcheck._probe.digests.summaries import tensors_in
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import before
from rankcheck._probe.restarts.state import Item, Models, dense, item
from rankcheck._probe.sketches.pieces import Piece, sketch
from rankcheck._probe.sketches.steps import finite


@dataclass
class _Call:
    inputs: list[Item] = field(default_factory=list)
    # A backward pass has come through it. A restart need not repeat an evaluation, and a script may
    # evaluate with gradients on.
    is_trained: bool = False


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _describe(name: str, tensor: Tensor) -> Item:
    """The sketch tells other noise on the same samples from other samples, which share a mean."""
    described = item(name, tensor) | {"source": stacks.source()}
    if tensor.is_floating_point():
        values = dense(tensor).float()
        centred = values - values.mean(0) if values.dim() > 0 and len(values) > 1 else values
        described["sketch"] = finite(sketch(Piece.whole("", centred.shape), centred)) or []
    return described


class Passes:
    """The passes since the last update."""

    def __init__(self, models: Models, begin_work: Callable[[], None]) -> None:
        self.count = 0  # Of backward passes.
        self.is_recording = False
        self.autocast: set[torch.dtype] = set()
        self._models = models
        self._begin_work = begin_work
        self._calls: list[_Call] = []
        self._losses: list[Item] = []
        self._is_in_call = False

    def take(self) -> dict[str, list[Item]]:
        inputs = [each for call in self._calls if call.is_trained for each in call.inputs]
        taken = {"inputs": inputs, "losses": self._losses}
        self.count, self._calls, self._losses = 0, [], []
        return taken

    def _discard(self, *_: object, **__: object) -> None:
        """An epoch may end with too few micro-batches for an update. A restart never sees those."""
        self._calls = [call for call in self._calls if not call.is_trained]
        self._losses = []

    @guarded
    def _before_backward(self, tensors: object = None, *_: object, **__: object) -> None:
        if _is_in_backward():
            return
        self._begin_work()
        self.count += 1
        if self.is_recording:
            self._losses += [item("the loss", each) for each in tensors_in(tensors)]

    @guarded
    def _before_call(self, module: nn.Module, arguments: object, call: _Call) -> None:
        self._models.note_use(module)
        if not torch.is_grad_enabled() or next(module.parameters(), None) is None:
            return
        self._begin_work()
        for device in ("cuda", "cpu"):
            if torch.is_autocast_enabled(device):
                self.autocast.add(torch.get_autocast_dtype(device))
        if self.is_recording:
            kind = type(getattr(module, "module", module)).__name__
            for place, each in enumerate(tensors_in(arguments, depth=4)):
                if not each.requires_grad and not each.is_nested and not each.is_meta:
                    call.inputs.append(_describe(f"input {place} of {kind}", each))

    @guarded
    def _after_call(self, result: object, call: _Call) -> None:
        outputs = getattr(result, "__dict__", None) if not isinstance(result, Tensor) else None
        for each in tensors_in((result, outputs), depth=4):
            if each.grad_fn is not None:
                each.grad_fn.register_prehook(lambda _: setattr(call, "is_trained", True))
        self._calls.append(call)

    def install(self) -> None:
        original: Callable[..., Any] = nn.Module._call_impl

        def _call_impl(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._is_in_call or torch._C._get_tracing_state():
                return original(module, *args, **kwargs)
            call = _Call()
            if not _is_in_backward():
                self._before_call(module, (args, kwargs), call)
            self._is_in_call = True
            try:
                result = original(module, *args, **kwargs)
            finally:
                self._is_in_call = False
            if call.inputs:
                self._after_call(result, call)
            return result

        nn.Module._call_impl = _call_impl  # type: ignore[method-assign, assignment]
        for owner in (torch.optim.Optimizer, nn.Module):
            before(owner, "zero_grad", self._discard)
        for name in ("backward", "grad"):
            before(torch.autograd, name, self._before_backward)
