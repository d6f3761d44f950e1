"""Gives a run the reference's first weights, and knows the pieces that each of its tensors holds.

The reference saves a model's tensors when the model is first called. Any other run then looks its
own up among those, and takes their values.
"""

import json
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.digests import models, trace
from rankcheck._probe.patching import after
from rankcheck._probe.sketches import layouts, provenance
from rankcheck._probe.sketches.layouts import Layouts, Named, Whole
from rankcheck._probe.sketches.pieces import Piece, overwrite
from rankcheck._probe.sketches.settings import Settings
from rankcheck._probe.steps import parameters_of
from rankcheck._probe.tensors import local

_MANIFEST = "weights.jsonl"
_DRIFT = 0.02  # Of a weight's own size, for each step.
_FROM_ZERO = 0.01


def _read_wholes(folder: Path) -> list[Whole]:
    lines = (folder / _MANIFEST).read_text().splitlines()
    return [
        Whole(name, path, torch.load(folder / f"weight-{number}.pt", mmap=True))
        for number, (name, path) in enumerate(map(json.loads, lines))
    ]


def _has_values(tensor: Tensor) -> bool:
    is_lazy = nn.parameter.is_lazy(tensor)
    return not is_lazy and not tensor.is_meta and not tensor.is_complex() and not tensor.is_sparse


def _flat_parameters(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Those of the first FSDP, each with the path of the module that it is for."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    for path, part in module.named_modules() if fsdp else ():
        if fsdp and isinstance(part, fsdp.FullyShardedDataParallel) and part._handle is not None:
            yield models.unwrapped(path), part._handle.flat_param


class Weights:
    def __init__(self, settings: Settings) -> None:
        self.unplaced: list[str] = []  # The tensors that the reference has no counterpart for.
        self.guesses: list[str] = []
        self.roundoff = 0.0  # Of the coarsest weights.
        self._settings = settings
        self._layouts = None
        if settings.reference is not None:
            self._layouts = Layouts(_read_wholes(settings.reference), settings.sharded)
        self._pieces: MutableMapping[Tensor, list[Piece]] = WeakIdKeyDictionary()
        self._models: dict[models.Model, str] = {}  # With what comes before its tensors' names.
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._buffers: dict[str, Piece] = {}
        self._used: Counter[str] = Counter()
        self._saved = 0
        self._modules: MutableMapping[int, nn.Module] = weakref.WeakValueDictionary()
        after(Optimizer, "__init__", lambda optimizer, *_, **__: self._optimizers.add(optimizer))
        for name in ("__init__", "__setstate__"):
            after(
                nn.Module,
                name,
                lambda module, /, *_, **__: self._modules.update({id(module): module}),
            )

    def pieces(self, tensor: Tensor) -> list[Piece]:
        return self._pieces.get(tensor, [])

    def buffers(self) -> Iterator[tuple[Tensor, Piece]]:
        """By name, as a module may replace a buffer with a new tensor."""
        for model, prefix in self._models.items():
            module = model.module()
            for path, buffer in module.named_buffers() if module is not None else ():
                name = prefix + models.unwrapped(path)
                piece = self._buffers.get(name)
                if self._settings.changes_layout and path.endswith("num_batches_tracked"):
                    continue  # BatchNorm is frozen, so nothing depends on it.
                if piece is not None and piece.count == local(buffer).numel():
                    yield local(buffer), piece

    def meet_model(self, model: models.Model, called: nn.Module) -> bool:
        """Returns whether it is new."""
        module = model.module()
        if model in self._models or module is None:
            return False
        kind = type(module).__name__.removeprefix("FSDP")
        prefix = f"{self._unique(kind)}." if self._models else ""
        self._models[model] = prefix
        flattened = self._meet_flat_parameters(called, prefix)
        parameters = [
            (Named(prefix + path, path, tensor), layout)
            for path, tensor, layout in models.parameters_of(model)
            if tensor not in self._pieces and not flattened
        ]
        paths = ((models.unwrapped(path), buffer) for path, buffer in module.named_buffers())
        buffers = [Named(prefix + path, path, buffer) for path, buffer in paths]
        is_ddp = any(layout.get("under_ddp") for _, layout in parameters)
        placed = self._place([each for each, _ in parameters] + buffers, are_replicas=is_ddp)
        self._buffers |= {
            each.name: piece for each in buffers for piece in self.pieces(each.tensor)
        }
        # Master copies are recognised by their values, so before those change.
        copies = self._meet_copies(self._possible_copies(module))
        self.adopt(flattened + placed + copies)
        return True

    def meet_optimizer(self, optimizer: Optimizer) -> list[Tensor]:
        """Returns the tensors that are in no model, and are yet to have the reference's values."""
        tensors = parameters_of(optimizer)
        self._meet_copies([each for each in tensors if each not in self._pieces])
        names = [(self._unique("parameter"), each) for each in tensors if each not in self._pieces]
        return self._place([Named(name, name, each) for name, each in names], are_replicas=False)

    def drift(self, tensor: Tensor, step: int) -> None:
        """Stands in for a step's update. Zeros move too, or they would hide other gradients."""

        def move(values: Tensor, pattern: Tensor) -> Tensor:
            return values * (1 + _DRIFT * pattern) + (values == 0) * (_FROM_ZERO * pattern)

        for piece in self.pieces(tensor):
            overwrite(piece, local(tensor), self._settings.salt(step), move)

    def _unique(self, name: str) -> str:
        self._used[name] += 1
        return name if self._used[name] == 1 else f"{name} {self._used[name]}"

    def _place(self, tensors: list[Named], *, are_replicas: bool) -> list[Tensor]:
        tensors = [each for each in tensors if _has_values(each.tensor)]
        found: list[Piece | None]
        if self._layouts is None:
            found = [Piece.whole(each.name, local(each.tensor).shape) for each in tensors]
            for each in tensors:
                self._save(each.name, each.path, local(each.tensor))
        else:
            found = self._layouts.place(
                tensors, are_replicas=are_replicas or trace.process.size == 1
            )
        held = {id(each) for one in self._optimizers for each in parameters_of(one)}
        is_trained = not held or any(id(e.tensor) in held for e in tensors)
        for each, piece in zip(tensors, found, strict=True):
            self._pieces[each.tensor] = [piece] if piece else []
            # Such as a teacher. It gets the reference's values too.
            is_settled = piece and piece.region == "all" and not is_trained
            if piece is None:
                self.unplaced.append(each.name)
            elif piece.is_guess and not is_settled:
                self.guesses.append(piece.name)
        return [each.tensor for each in tensors]

    def _save(self, name: str, path: str, values: Tensor) -> None:
        if not self._settings.saves_weights:
            return
        folder = self._settings.folder
        torch.save(values.detach().to("cpu", copy=True), folder / f"weight-{self._saved}.pt")
        self._saved += 1
        with (folder / _MANIFEST).open("a") as manifest:
            print(json.dumps([name, path]), file=manifest)

    def _meet_flat_parameters(self, module: nn.Module, prefix: str) -> list[Tensor]:
        flats = []
        for path, flat in _flat_parameters(module):
            paths = [models.unwrapped(f"{path}.{each}").lstrip(".") for each in flat._fqns]
            pieces = layouts.flat_parameter_pieces(flat, [prefix + each for each in paths])
            for each, piece in zip(paths, pieces, strict=True):
                if piece.region == "all":
                    self._save(piece.name, each, piece.within(flat.detach()).view(piece.shape))
            if self._layouts is not None and not all(map(self._layouts.has, pieces)):
                self.unplaced += paths
                continue
            self._pieces[flat] = pieces
            for view, piece in zip(flat._params or (), pieces, strict=False):
                self._pieces[view] = [replace(piece, offset=0)]
            flats.append(flat)
        return flats

    def _possible_copies(self, model: nn.Module) -> list[Tensor]:
        """A module's own parameter is another model's, however alike, unless it is more precise."""
        trained = {each.dtype for each in model.parameters() if each.requires_grad}
        owned = {
            id(each)
            for module in list(self._modules.values())
            for each in module.parameters(recurse=False)
            if not trained or each.dtype in trained
        }
        held = (each for optimizer in self._optimizers for each in parameters_of(optimizer))
        return [each for each in held if each not in self._pieces and id(each) not in owned]

    def _meet_copies(self, tensors: list[Tensor]) -> list[Tensor]:
        originals = [
            (local(tensor).detach(), pieces[0])
            for tensor, pieces in self._pieces.items()
            if len(pieces) == 1 and isinstance(tensor, nn.Parameter)
        ]
        copies = []
        for tensor in filter(_has_values, tensors):
            if pieces := layouts.copied_pieces(tensor, originals):
                self._pieces[tensor] = pieces
                copies.append(tensor)
                originals.sort(key=lambda each, taken=pieces[0]: each[1] is taken)  # type: ignore[misc]
        return copies

    def adopt(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            own = local(tensor).detach()
            provenance.mark_weight(own)
            if own.is_floating_point():
                self.roundoff = max(self.roundoff, torch.finfo(own.dtype).eps / 2)
            if self._layouts is not None and self.pieces(tensor):
                flat = own.reshape(-1).clone()
                for piece in self.pieces(tensor):
                    piece.within(flat).copy_(self._layouts.values(piece).reshape(-1))
                own.copy_(flat.view(own.shape))
            if not tensor.requires_grad:
                continue
            if self._settings.attempt > 0:
                self.drift(tensor, step=-1)
            for piece in self.pieces(tensor) if self._settings.nudge else ():
                overwrite(
                    piece, own, 0, lambda values, by: values * (1 + self._settings.nudge * by)
                )
