"""Says what a collective or a transfer sends, and marks what it receives. See lineage.py."""

import sys

import torch
from torch import Tensor

from rankcheck._probe.digests import stacks
from rankcheck._probe.digests.lineage import (
    FEWEST_ACTIVATIONS,
    MOST_EXCHANGES,
    NO_ORIGIN,
    UNKNOWN,
    Content,
    Lineage,
    add_lineage,
    first_uses,
    is_inside_backward_node,
    lineage_of,
    new_origin,
)
from rankcheck._probe.digests.operators import running
from rankcheck._probe.digests.summaries import summarize

# SyncBatchNorm's statistics are no activations, and FSDP declares what its collectives are for.
_NO_EXCHANGES = (
    "/torch/nn/modules/_functions.py",
    "/_fsdp_collectives.py",
    "/torch/distributed/fsdp/_runtime_utils.py",
)
_DIFFERENTIABLE = "/torch/distributed/_functional_collectives.py"

_numbers: dict[object, int] = {}
_digested_weights: set[int] = set()


def _digest(activations: Tensor) -> int:
    """0 if all elements are equal, as after a layer that starts as zeros."""
    values = activations.detach().cpu().float()
    is_constant = values.numel() == 0 or values.min().equal(values.max())
    return 0 if is_constant else summarize(values, whole=True).digest


def _is_inside_custom_function() -> bool:
    """Autograd records no operator inside a custom function, yet gradients flow through it."""
    # Only a custom function and inference mode turn off forward-mode differentiation.
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _lineage_of_all(sent: list[Tensor]) -> Lineage:
    lineage = running.lineages[0] if sent and running.lineages else UNKNOWN
    for tensor in sent:
        lineage = lineage.merged(lineage_of(tensor))
    is_few = sum(tensor.numel() for tensor in sent) < FEWEST_ACTIVATIONS
    return UNKNOWN if lineage.content == Content.ACTIVATIONS and is_few else lineage


def note_exchange(
    operation: str, route: object, sent: list[Tensor], received: list[Tensor]
) -> dict[str, object]:
    """`route` tells apart the calls of one operation: the group, and the peer or the root."""
    lineage = _lineage_of_all(sent)
    files = [frame.f_code.co_filename for frame, _ in stacks.outwards(sys._getframe())]
    is_declared = any(file.endswith(_NO_EXCHANGES) for file in files)
    is_differentiable = any(file.endswith(_DIFFERENTIABLE) for file in files)
    in_backward = is_inside_backward_node()
    exchange: dict[str, object] = {
        "sends": bool(sent),
        "receives": bool(received),
        "content": "other" if is_declared else lineage.content.name.lower(),
        "relays": 0 if is_declared else lineage.exchanges,
        "in_graph": lineage.in_graph or is_differentiable or _is_inside_custom_function(),
        "in_backward": in_backward,
    }
    if not sent and not received:
        return exchange

    operand = (sent or received)[0]
    key = (operation, route, lineage.content, in_backward, operand.dtype, operand.dim())
    exchange["number"] = number = _numbers.setdefault(key, len(_numbers) % MOST_EXCHANGES)

    has_activations = lineage.content == Content.ACTIVATIONS
    dispatches = operation.startswith("all_to_all") or operation == "recv"
    if has_activations:
        first_uses.note_exchange_of_activations()
    origin = lineage.origin
    if has_activations and not dispatches and operation != "send" and origin.landmark == "weight":
        exchange["weight"] = origin.weight
        exchange["is_layer_output"] = sum(tensor.numel() for tensor in sent) == origin.elements
        if origin.weight not in _digested_weights:
            _digested_weights.add(origin.weight)
            exchange.update(digest=_digest(operand), is_matrix=operand.dim() > 1)

    origin = NO_ORIGIN
    if has_activations or operation == "recv":
        origin = new_origin("dispatch" if dispatches else "combination")
    result = Lineage(lineage.content, lineage.exchanges | 1 << number, origin)
    for tensor in received:
        add_lineage(tensor, result)
    if running.lineages and received:
        running.lineages[:] = [each.merged(result) for each in running.lineages]
    return exchange
