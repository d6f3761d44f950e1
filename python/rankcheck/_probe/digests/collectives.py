"""Records every collective that goes through a process group, from Python and from C++ alike.

Each is an operator of c10d, and passes the dispatch key BackendSelect last before its backend's
kernel. So a kernel there sees those of DDP's reducer too, and costs other operators nothing.
harness/rank/probe/collectives.cpp does the same for the trainers of `run`.
"""

import functools
import itertools
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d

from rankcheck._probe.compiling import never_compiled
from rankcheck._probe.digests import endings, exchanges, stacks, trace
from rankcheck._probe.digests.trace import guarded
from rankcheck._probe.tensors import dtype_name, operands_in

# Up to this many elements, an operand is a metric or a flag.
_SMALL = 8
_MOST_LABELS = 16
_LONGEST_LABEL = 48
# The names that torch.distributed has for the operators, where those differ.
_OPERATIONS = {
    "allreduce": "all_reduce",
    "allreduce_coalesced": "all_reduce_coalesced",
    "allgather": "all_gather",
    "allgather_base": "all_gather_into_tensor",
    "allgather_coalesced": "all_gather_coalesced",
    "allgather_into_tensor_coalesced": "all_gather_into_tensor_coalesced",
    "reduce_scatter_base": "reduce_scatter_tensor",
    "alltoall": "all_to_all",
    "alltoall_base": "all_to_all_single",
    "recv_any_source": "recv",
}
_BENEATH = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


@dataclass
class _Call:
    """Goes by the names of the arguments, which all of c10d's operators share."""

    operation: str
    arguments: dict[str, Any]

    @functools.cached_property
    def group(self) -> Any:
        return dist.ProcessGroup.unbox(self.arguments["process_group"])

    def operands(self, *, are_outputs: bool) -> list[Tensor]:
        """An operation with no outputs works in place."""
        named = self.arguments.items()
        return list(
            operands_in([v for name, v in named if name.startswith("output") == are_outputs])
        )

    @property
    def peer(self) -> int | None:
        return self.arguments.get("dst", self.arguments.get("src"))

    @property
    def tag(self) -> int | None:
        tag = self.arguments.get("tag")
        return tag if tag and self.group.name() == "gloo" else None  # NCCL ignores it.

    def options(self) -> str:
        words = []
        if (reduction := self.arguments.get("reduce_op")) is not None:
            words.append(dist.ReduceOp.RedOpType(reduction.op()).name.lower())
        numbers = {"root": self.arguments.get("root_rank"), "peer": self.peer, "tag": self.tag}
        words += [f"{name} {number}" for name, number in numbers.items() if number is not None]
        return ", ".join(words)

    def goes_through_nccl(self, operand: Tensor) -> bool:
        """Whether the call goes through NCCL, or through the virtual GPUs' stand-in for it."""
        if not operand.is_cuda or all(each.type != "cuda" for each in self.group._device_types):
            return False
        return bool(self.group._get_backend(operand.device).name() != "gloo")

    def members(self) -> list[int]:
        """The global ranks, in the group's order. Empty for the group of all ranks."""
        if self.group is dist.group.WORLD:
            return []
        return list(distributed_c10d._world.pg_group_ranks.get(self.group, ()))


def _describe(tensor: Tensor) -> dict[str, object]:
    return {"dtype": dtype_name(tensor.dtype), "shape": tensor.shape, "device": str(tensor.device)}


def _labels() -> dict[str, int]:
    """Digests of the short strings in the callers' variables, among which is a metric's name."""
    labels = {
        name: zlib.crc32(value.encode(errors="replace"))
        for frame in reversed(list(itertools.islice(stacks.user_frames(), 3)))
        for name, value in list(frame.f_locals.items())
        if type(value) is str and len(value) <= _LONGEST_LABEL and not name.startswith("__")
    }
    return dict(list(labels.items())[-_MOST_LABELS:])


def _exchange(
    call: _Call, route: object, inputs: list[Tensor], outputs: list[Tensor]
) -> dict[str, object]:
    operation = call.operation
    is_root = call.arguments.get("root_rank") == call.group.rank()
    sends = operation != "recv" and (operation != "broadcast" or is_root)
    in_place = operation.startswith(("all_reduce", "recv"))
    in_place |= operation == ("reduce" if is_root else "broadcast")
    return exchanges.note_exchange(
        operation, route, inputs if sends else [], inputs if in_place else outputs
    )


@guarded
def _record(call: _Call, handled: BaseException | None) -> None:
    """`handled` is the error that the script is handling, if any."""
    trace.process.collectives += 1
    operation, group = call.operation, call.group
    inputs, outputs = call.operands(are_outputs=False), call.operands(are_outputs=True)
    is_on_nccl = any(map(call.goes_through_nccl, (inputs or outputs)[:1]))
    if is_on_nccl and trace.settings["backend"] != "virtual":
        trace.process.on_real_gpu = True
    if operation.endswith("barrier"):
        inputs = []  # Its tensor only picks the backend.
    fields = {
        "operation": operation,
        "group": group.group_name if group._device_types else "",
        "group_size": group.size(),
        "inputs": [_describe(each) for each in inputs],
        "outputs": [_describe(each) for each in outputs],
        "options": call.options(),
        "source": stacks.source(),
    }
    optional = {"members": call.members(), "nccl": is_on_nccl, "tag": call.tag}
    fields |= {name: value for name, value in optional.items() if value}
    if call.peer is not None:
        fields["peer"] = call.peer
    if trace.process.follows_lineage:
        fields["exchange"] = _exchange(call, (fields["group"], fields["options"]), inputs, outputs)
    is_small = sum(each.numel() for each in inputs) <= _SMALL
    if inputs and is_small and operation.startswith(("all_reduce", "reduce", "all_gather")):
        fields["labels"] = _labels()
    if isinstance(handled, Exception):
        fields["handling"] = endings.describe(handled)
    trace.record("collective", **fields)


def _is_unsent(operation: str, error: BaseException) -> bool:
    """torch checks the arguments before it sends anything. The other errors come of waiting."""
    is_gloos = str(error).startswith("[")  # Its errors open with their place in its source.
    return not (isinstance(error, dist.DistError) or is_gloos or operation == "monitored_barrier")


def _kernel(operator: torch._ops.OpOverload[..., Any]) -> Callable[..., Any]:
    name = operator._schema.name.removeprefix("c10d::").strip("_")
    operation = _OPERATIONS.get(name, name)
    parameters = [each.name for each in operator._schema.arguments]

    @never_compiled
    def observe(keys: torch._C.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        is_rank = trace.process.rank is not None
        if is_rank:  # Before the call, since the call may never return.
            arguments = dict(zip(parameters, args, strict=False)) | kwargs
            with torch._C.DisableTorchFunction():
                _record(_Call(operation, arguments), sys.exception())
        try:
            return operator._handle.redispatch_boxed(keys & _BENEATH, *args, **kwargs)
        except Exception as error:
            if is_rank:
                trace.record("refused", unsent=_is_unsent(operation, error))
            raise

    return observe


@functools.cache
def start() -> object:
    """The kernels last as long as the library, which the cache keeps."""
    library: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::"):
            packet, _, overload = name.removeprefix("c10d::").partition(".")
            operator = getattr(getattr(torch.ops.c10d, packet), overload or "default")
            if any(each.name == "process_group" for each in operator._schema.arguments):
                library.impl(operator, _kernel(operator), "BackendSelect", with_keyset=True)
    return library
