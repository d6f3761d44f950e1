"""The script's models: their parameters' names, and how its wrappers lay them over the ranks."""

import os
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.parallel import DataParallel, DistributedDataParallel

from rankcheck._probe.digests import stacks, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.patching import after
from rankcheck._probe.tensors import dtype_name, local, ranks_along

_MOST_CALLS = 256
# Under these names, wrappers hold the module that they wrap.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_forward_module", "_checkpoint_wrapped_module")


@dataclass(eq=False)
class Model:
    """A module that is part of no other, wrappers aside."""

    module: weakref.ref[nn.Module]
    source: str | None = None  # Where it was last called in training.
    evaluated: bool = False  # It has run in eval mode without gradients.
    modes: set[bool] = field(default_factory=set)  # Its `training` flags since its last step.
    # Autograd numbers its nodes. These are from its latest calls, until a backward pass has one.
    nodes: deque[range] = field(default_factory=lambda: deque(maxlen=_MOST_CALLS))
    is_reached: bool | None = None  # By a backward pass. None until one has been looked at.


@dataclass(frozen=True)
class _Wrapping:
    members: list[int]
    ignored: frozenset[str]


class _ByIdentity:
    """Values by module, which keep no module alive. Modules need not be hashable."""

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}

    def get(self, module: nn.Module) -> Any:
        return self.values.get(id(module))

    def set(self, module: nn.Module, value: object) -> None:
        if id(module) not in self.values:
            weakref.finalize(module, self.values.pop, id(module), None).atexit = False
        self.values[id(module)] = value


_parents = _ByIdentity()
_models = _ByIdentity()
_called = _ByIdentity()  # The Model of each module that the script has called itself.
_wrappings = _ByIdentity()


def _inner(module: nn.Module) -> nn.Module | None:
    is_parallel = isinstance(module, DistributedDataParallel | DataParallel)
    names = ("module",) if is_parallel else _WRAPPED
    return next((module._modules[name] for name in names if name in module._modules), None)


def _parent(module: nn.Module) -> nn.Module | None:
    reference = _parents.get(module)
    parent: nn.Module | None = reference and reference()
    if parent is None or not any(child is module for child in parent._modules.values()):
        return None
    return parent


def model_of(module: nn.Module) -> Model | None:
    """None for a module without parameters, such as a loss."""
    model: Model | None = _called.get(module)
    if model is not None and model.module() is not None:
        return model
    if next(module.parameters(), None) is None:
        return None
    top, passed = module, {id(module)}
    while (parent := _parent(top)) is not None and id(parent) not in passed:
        top = parent
        passed.add(id(top))
    while (inner := _inner(top)) is not None:
        top = inner
    model = _models.get(top) or Model(weakref.ref(top))
    _models.set(top, model)
    _called.set(module, model)
    return model


def all_models() -> list[Model]:
    return list(_models.values.values())


def _is_fsdp2(module: nn.Module) -> bool:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return fsdp is not None and isinstance(module, fsdp.FSDPModule)


def _is_flattened(parameter: Tensor) -> bool:
    """Whether FSDP1 has flattened it."""
    return hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_is_flat_param")


def is_sharded(parameter: Tensor) -> bool:
    return local(parameter) is not parameter or _is_flattened(parameter)


def _layout_of_shards(parameter: Any, *, under_fsdp: bool) -> dict[str, object]:
    mesh = parameter.device_mesh
    is_replicated = [placement.is_replicate() for placement in parameter.placements]
    # FSDP's dimensions come first, up to the one that it shards over.
    is_fsdps = [under_fsdp and all(is_replicated[:i]) for i in range(mesh.ndim)]
    return {
        "replicas": ranks_along(mesh, is_replicated),
        "partners": mesh.mesh.flatten().tolist(),
        "data_partners": ranks_along(mesh, is_fsdps),
    }


def unwrapped(path: str) -> str:
    """Without the names under which wrappers hold a module."""
    return ".".join(part for part in path.split(".") if part not in _WRAPPED)


def parameters_of(model: Model) -> Iterator[tuple[str, Tensor, dict[str, object]]]:
    """Each with its name, and with what a wrapper or its type declares of its layout."""
    module = model.module()
    if module is None:
        return
    layouts: dict[int, dict[str, object]] = {}
    under_fsdp = False
    for part in module.modules():
        under_fsdp |= _is_fsdp2(part)
        if wrapping := _wrappings.get(part):
            members = wrapping.members
            for name, parameter in part.named_parameters():
                shared = {
                    "replicas": members,
                    "partners": members,
                    "data_partners": members,
                    "under_ddp": True,
                }
                layouts[id(parameter)] = {"replicas": []} if name in wrapping.ignored else shared
    for path, parameter in module.named_parameters():
        layout = layouts.get(id(parameter), {})
        if local(parameter) is not parameter:
            layout = _layout_of_shards(parameter, under_fsdp=under_fsdp)
        elif _is_flattened(parameter):
            everyone = list(range(trace.process.size))
            layout = {"replicas": [], "partners": everyone, "data_partners": everyone}
        elif under_fsdp:
            continue  # It stands in for a shard, from a forward pass to the reduction.
        yield unwrapped(path), parameter, layout


def spans_all_ranks(layout: dict[str, Any]) -> bool:
    return len(layout.get("partners", ())) == trace.process.size


def _parallelism_of(layout: dict[str, Any]) -> Iterator[str]:
    data_partners = len(layout.get("data_partners", ()))
    if data_partners > 1:
        yield "ddp" if layout.get("under_ddp") else "fsdp"
    if len(layout.get("partners", ())) > data_partners:
        yield "tp"


def record_traits(dtypes: Iterable[torch.dtype] = ()) -> None:
    """Records the strategy and the precision, for the case's label."""
    parameters = (each for model in all_models() for each in parameters_of(model))
    parallelism = {name for *_, layout in parameters for name in _parallelism_of(layout)}
    trace.record("model", parallelism=sorted(parallelism), dtypes=sorted(map(dtype_name, dtypes)))


def device_of(tensor: Tensor) -> str:
    """The device as the machine numbers it, whatever CUDA_VISIBLE_DEVICES says."""
    device = local(tensor).device
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if device.type == "cuda" and device.index < len(visible) and visible[device.index]:
        return f"cuda:{visible[device.index].strip()}"
    return str(device)


def depends_on_mode(model: Model) -> str | None:
    """Names a dropout or BatchNorm layer that is in eval mode, if there is one."""
    module = model.module()
    for name, part in module.named_modules() if module is not None else ():
        is_dropout = isinstance(part, _DropoutNd) and part.p > 0
        if not part.training and (is_dropout or isinstance(part, _BatchNorm)):
            return f"{name} ({type(part).__name__})"
    return None


@guarded
def _wrapped(wrapper: DistributedDataParallel, /, *_: object, **__: object) -> None:
    members = dist.get_process_group_ranks(wrapper.process_group)
    _wrappings.set(wrapper.module, _Wrapping(members, frozenset(wrapper.parameters_to_ignore)))
    model_of(wrapper.module)


def note_call(model: Model) -> None:
    module = model.module()
    if module is None:
        return
    if torch.is_grad_enabled():
        model.modes.add(module.training)
        model.source = stacks.source()
    elif not module.training:
        model.evaluated = True


def note_nodes(module: nn.Module, nodes: range) -> None:
    model: Model | None = _called.get(module)
    if model is not None and nodes and torch.is_grad_enabled() and not model.is_reached:
        model.nodes.append(nodes)


def install() -> None:
    def registered(parent: nn.Module, _name: str, child: nn.Module | None) -> None:
        if child is not None and not torch.compiler.is_compiling() and _parent(child) is None:
            _parents.set(child, weakref.ref(parent))

    nn.modules.module.register_module_module_registration_hook(registered)
    after(DistributedDataParallel, "__init__", _wrapped)
