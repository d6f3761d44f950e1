"""Finds which of the model's parameters an optimizer's tensor is, or stands for."""

from collections.abc import Collection, Iterator

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rankcheck._probe.tensors import local
from rankcheck._probe.values import trace


def _model_parameters() -> Iterator[tuple[str, Tensor]]:
    """A name is a layer's and a tensor's. What lies between them is a wrapper's."""
    for model in trace.models:
        for path, parameter in model.named_parameters():
            layer, *_, tensor = path.split(".")
            yield f"{layer}.{tensor}", parameter


class ParameterNames:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._found = WeakIdKeyDictionary()

    def of(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        """Leaves out what the job's model lacks, such as a tied weight that has come apart."""
        for tensor in tensors:
            if tensor not in self._found:
                self._found[tensor] = _find(tensor)
        return {name: each for each in tensors if (name := self._found[each]) in self._names}


def _values(tensor: Tensor) -> Tensor:
    return trace.on_host(local(tensor)).detach().double()


def _find(tensor: Tensor) -> str:
    """A master goes by the parameter nearest to it: the weights are random, so no two are near."""
    alike = [(name, each) for name, each in _model_parameters() if each.shape == tensor.shape]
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
