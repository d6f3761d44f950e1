"""Records an update just before it is made.

By then the script has had every chance to restore its state, FSDP has its shards in place, and DDP
has sent rank 0's buffers to the other ranks.
"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rankcheck._probe.digests import stacks
from rankcheck._probe.restarts import state
from rankcheck._probe.restarts.state import Item, Models, dense, item
from rankcheck._probe.sketches.averages import Averages
from rankcheck._probe.sketches.steps import sketch_whole
from rankcheck._probe.steps import Step


def _sketch(tensor: Tensor) -> list[float]:
    own = dense(tensor)
    return sketch_whole(torch.view_as_real(own) if own.is_complex() else own)


class Updates:
    def __init__(self, models: Models) -> None:
        self.records: list[dict[str, Any]] = []  # As `Update` in harness/trace/restart.h.
        self.pieces: list[dict[str, Any]] = []  # As `PieceRecord` in harness/trace/recording.h.
        self.optimizers: list[Optimizer] = []
        self.dtypes: set[torch.dtype] = set()
        self._models = models
        self._averages: Averages[Item] | None = None
        self._open: dict[int, dict[str, Any]] = {}  # This update's pieces, by their tensors' ids.

    def begin(self, step: Step, number: int, passes: dict[str, list[Item]]) -> None:
        """`step` is the first of the update, and its optimizer has taken `number` before."""
        if not self.records:
            self._models.find(step.optimizer)
        lists = ("weights", "buffers", "optimizer_state", "options", "rates", "gradients")
        self.records.append(
            {
                "step": number,
                "source": stacks.source(),
                "is_skipped": step.is_skipped,
                "loss_scale": list(state.loss_scale(step)),
                "generators": list(state.generators()),
                **{name: [] for name in lists},
                **passes,
            }
        )
        self._open = {}
        tensors = list(self._models.tensors())
        names = Counter(name for name, _, _ in tensors)
        for name, tensor, is_used in tensors:
            self._add_tensor(name, tensor, is_used=is_used, is_unique=names[name] == 1)
        self._add_averages(step)

    def _add_averages(self, step: Step) -> None:
        """Moving averages show only between two updates, and are recorded with the earlier one."""
        if len(self.records) == 1:
            weights = dict(self._models.parameters(step.optimizer))
            self._averages = Averages(weights, step.optimizer, lambda each: item("", each))
        elif self._averages is not None:
            found, self._averages = self._averages.found(), None
            self.records[0]["averages"] = [each | {"name": name} for name, each in found]

    def _add_tensor(
        self, name: str, tensor: Tensor, *, is_used: bool = True, is_unique: bool = True
    ) -> None:
        is_buffer = not isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad
        described = item(name, tensor) | {"is_used": is_used}
        self.records[-1]["buffers" if is_buffer else "weights"].append(described)
        self._open[id(tensor)] = piece = {
            "name": name,
            "step": len(self.records) - 1,
            "is_buffer": is_buffer,
            "values": _sketch(tensor),
            "source": self.records[-1]["source"],
        }
        if is_unique:
            self.pieces.append(piece)

    def add(self, step: Step) -> None:
        """Each of the update's steps, the first included."""
        record = self.records[-1]
        record["rates"] += state.rates(step)
        record["options"] += state.options(step.optimizer)
        for optimizer in state.with_inner(step.optimizer):
            for name, parameter in self._models.parameters(optimizer):
                if id(parameter) not in self._open:
                    self._add_tensor(name, parameter)
                if parameter.grad is not None and "gradient" not in self._open[id(parameter)]:
                    self.dtypes.add(parameter.dtype)
                    self._open[id(parameter)]["gradient"] = _sketch(parameter.grad)
                    record["gradients"].append(item(name, parameter.grad))
            # Later on, its state has the rounding of the gradients.
            if optimizer not in self.optimizers:
                self.optimizers.append(optimizer)
                record["optimizer_state"] += state.optimizer_state(optimizer, self._models)
                record["rates"] += state.plateaus([optimizer])
