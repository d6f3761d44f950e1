"""Finds which of the model's parameters an optimizer's tensor is, or stands for."""

from collections.abc import Collection, Iterator

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.tensors import local
from rankcheck._probe.values import trace


class ParameterNames:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._words = {word for name in names for word in name.split(".")}
        self._found = WeakIdKeyDictionary()

    def of(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        """Leaves out what the job's model lacks, such as a tied weight that has come apart."""
        for tensor in tensors:
            if tensor not in self._found:
                self._found[tensor] = _find(tensor, self._model_parameters())
        named = {self._found[each]: each for each in tensors}
        if (
            "decoder.weight" in named
        ):  # A pipeline's last stage has no other copy of the tied weight.
            named.setdefault("embedding.weight", named["decoder.weight"])
        return {name: each for name, each in named.items() if name in self._names}

    def _model_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Drops each part of a name that the job's names lack, since a wrapper has added it."""
        for model in trace.models:
            for path, parameter in model.named_parameters():
                first, *between, last = path.split(".")
                yield ".".join([first, *(w for w in between if w in self._words), last]), parameter


def _values(tensor: Tensor) -> Tensor:
    return trace.on_host(local(tensor)).detach().double()


def _find(tensor: Tensor, parameters: Iterator[tuple[str, Tensor]]) -> str:
    """Names a master copy after the parameter with the nearest values, which are random."""
    alike = [(name, each) for name, each in parameters if each.shape == tensor.shape]
    for name, parameter in alike:
        if parameter is tensor:
            return name
    values = _values(tensor)
    distances = [
        (float(values.dist(other)), name)
        for name, parameter in alike
        if (other := _values(parameter)).shape == values.shape
    ]
    if not distances:
        trace.unsupported(
            f"an optimizer over a tensor of shape {list(tensor.shape)}, which is none of the "
            "model's parameters and no copy of one"
        )
    return min(distances)[1]
