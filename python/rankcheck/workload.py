"""The model and the data that a trainer is handed.

The models are those of harness/rank/workload, which the oracle runs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from rankcheck._layers import Block, causal_attention, linear_like
from rankcheck._probe import library
from rankcheck._probe.values import trace
from rankcheck.job import Job

PADDING_TARGET = -100
_RARE_TOKEN = 1

# "ids", "inputs" and "targets", with the sample in dimension 0.
Batch = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Samples(Dataset[Batch]):
    """A data set on the CPU."""

    ids: Tensor  # The probe reads them in the model's `forward`: keep them with the rows.
    inputs: Tensor  # float32 features, or int64 tokens.
    targets: Tensor  # int64, [n] or [n, length].

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: Any) -> Batch:
        return {"ids": self.ids[row], "inputs": self.inputs[row], "targets": self.targets[row]}


class ModelOutput(NamedTuple):
    loss: Tensor  # The mean cross-entropy over the batch's targets; a float32 scalar.
    logits: Tensor  # The MLP's are [n, 2]; its score for the AUC is column 1 minus column 0.


class Model(nn.Module):
    """Starts on the CPU in float32, with the same weights on every rank.

    Move it, cast it, copy it, wrap it and shard it like any module. It casts float inputs to its
    own dtype.
    """

    def __init__(self) -> None:
        super().__init__()
        self._records_inputs = False
        self._label_smoothing = 0.0
        trace.models.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        trace.models.add(self)

    def forward(self, batch: Batch) -> ModelOutput:
        if len(batch["ids"]) == 0:
            raise ValueError("the model was given an empty batch")
        before = self._capture_buffers()
        seen: dict[str, Any] = {}
        logits, weight = self._logits(batch["inputs"], seen)
        wide = logits.to(torch.promote_types(logits.dtype, torch.float32)).flatten(0, -2)
        targets = batch["targets"].flatten()
        losses = functional.cross_entropy(
            wide, targets, reduction="none", label_smoothing=self._label_smoothing
        )
        loss = losses.sum() / targets.ne(PADDING_TARGET).sum()
        training = self.training and torch.is_grad_enabled()
        if before:
            seen["buffers"] = [
                {"name": name, "before": before[name], "after": after}
                for name, after in self._capture_buffers().items()
            ]
        if training and self._records_inputs:
            seen["inputs"] = trace.capture(batch["inputs"])
        trace.record_forward(batch, weight, loss, logits, training, **seen)
        return ModelOutput(loss, logits)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _capture_buffers(self) -> dict[str, Any]:
        layer = getattr(self, "batch_norm", None)
        return {
            f"batch_norm.{name}": trace.capture(getattr(layer, name))
            for name in (() if layer is None else ("running_mean", "running_var"))
        }

    def _logits(self, inputs: Tensor, seen: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Also returns a tensor with the device and the dtype of the weights that it used.

        `seen` gets what the call's event has beyond the usual.
        """
        raise NotImplementedError


def _enter(layer: Any, arguments: tuple[Tensor]) -> Tensor:
    """Runs before a model's first layer. Under FSDP, only then is its weight the one in use."""
    layer.like_weight = layer.weight.new_empty(0)
    (inputs,) = arguments
    return inputs.to(layer.weight.dtype) if inputs.is_floating_point() else inputs


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _leave(layer: Any, _arguments: object, output: Tensor) -> Tensor:
    """Runs after a layer that is never frozen. A disruption adds a zero with an infinite slope."""
    if not (layer.training and torch.is_grad_enabled() and library.call("take_infinity")):
        return output
    element = layer.weight.flatten()[0]
    zero = element - element.detach()
    zero.register_hook(lambda gradient: torch.full_like(gradient, math.inf))
    return output + zero  # type: ignore[no-any-return]


_capture = torch.compiler.disable(trace.capture)  # type: ignore[no-untyped-call]


class _Mlp(Model):
    def __init__(self, weights: Mapping[str, Tensor], *, dropout: bool) -> None:
        super().__init__()
        self.input = linear_like("input", weights)
        width = self.input.out_features
        self.batch_norm = nn.BatchNorm1d(width) if "batch_norm.weight" in weights else None
        self.hidden = linear_like("hidden", weights)
        self.dropout = nn.Dropout(0.5) if dropout else None
        self.output = linear_like("output", weights)
        self.input.register_forward_pre_hook(_enter)
        self.output.register_forward_hook(_leave)
        self.load_state_dict(weights)

    def _logits(self, inputs: Tensor, seen: dict[str, Any]) -> tuple[Tensor, Any]:
        x = self.input(inputs)
        if self.batch_norm is not None:
            x = self.batch_norm(x)
        x = functional.gelu(self.hidden(torch.tanh(x)))
        if self.dropout is not None and self.training:
            kept = self.dropout(torch.ones_like(x, dtype=torch.float32))  # 0 or 2, for the oracle.
            seen["dropout"] = _capture(kept)
            x = x * kept.to(x.dtype)
        return self.output(x), self.input.like_weight


class _TextModel(Model):
    """The decoder's weight is the embedding's."""

    def _add_embeddings(self, weights: Mapping[str, Tensor]) -> None:
        vocabulary, width = weights["embedding.weight"].shape
        self.embedding = nn.Embedding(vocabulary, width)
        self.position = nn.Embedding(len(weights["position.weight"]), width)
        self.embedding.register_forward_pre_hook(_enter)
        self.embedding.register_forward_hook(_leave)

    def _add_decoder_and_load(self, weights: Mapping[str, Tensor]) -> None:
        vocabulary, width = self.embedding.weight.shape
        self.norm = nn.LayerNorm(width)
        self.decoder = nn.Linear(width, vocabulary)
        self.decoder.weight = self.embedding.weight
        self.load_state_dict({**weights, "decoder.weight": weights["embedding.weight"]})

    def _embed(self, tokens: Tensor) -> Any:
        positions = torch.arange(tokens.size(1), device=tokens.device)
        return self.embedding(tokens) + self.position(positions)


class _LanguageModel(_TextModel):
    """`unused` takes no part."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._add_embeddings(weights)
        self.attention = linear_like("attention", weights)
        self.unused = linear_like("unused", weights) if "unused.weight" in weights else None
        self.rare = linear_like("rare", weights) if "rare.weight" in weights else None
        self.feed_forward = linear_like("feed_forward", weights)
        self._add_decoder_and_load(weights)

    def _logits(self, inputs: Tensor, seen: dict[str, Any]) -> tuple[Tensor, Any]:
        x = self._embed(inputs)
        x = x + causal_attention(*self.attention(x).chunk(3, -1))
        if self.rare is not None:
            takes_branch = inputs[:, 0].eq(_RARE_TOKEN).view(-1, 1, 1)
            if takes_branch.any():
                x = x + takes_branch * torch.tanh(self.rare(x))
        x = x + functional.gelu(self.feed_forward(x))
        return self.decoder(self.norm(x)), self.embedding.like_weight


class _Transformer(_TextModel):
    """`blocks` is a dictionary, so that a stage can drop some and the rest keep their names."""

    def __init__(self, weights: Mapping[str, Tensor], blocks: int) -> None:
        super().__init__()
        self._add_embeddings(weights)
        self.blocks = nn.ModuleDict({str(i): Block(f"blocks.{i}.", weights) for i in range(blocks)})
        self._add_decoder_and_load(weights)

    def _logits(self, inputs: Tensor, seen: dict[str, Any]) -> tuple[Tensor, Any]:
        x = self._embed(inputs)
        for block in self.blocks.values():
            x = block(x, inputs)
        return self.decoder(self.norm(x)), self.embedding.like_weight


def _make_model(job: Job, weights: Mapping[str, Tensor]) -> Model:
    spec = job.model
    model: Model
    if spec.architecture == "mlp":
        model = _Mlp(weights, dropout=spec.dropout)
    elif spec.architecture == "language":
        model = _LanguageModel(weights)
    else:
        model = _Transformer(weights, spec.blocks)
    model._records_inputs = job.data.augment
    model._label_smoothing = spec.label_smoothing
    return model
