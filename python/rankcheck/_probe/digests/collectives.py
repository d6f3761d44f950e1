"""Adds the user's line to each collective that the library's probe sees."""

import atexit
import ctypes
import functools
import itertools
import json
import math
import sys
import zlib
from typing import Any

from rankcheck._probe import library
from rankcheck._probe.digests import endings, stacks, trace
from rankcheck._probe.digests.trace import guarded

# Up to this many elements, an operand is a metric or a flag.
_SMALL = 8
_MOST_LABELS = 16
_LONGEST_LABEL = 48
# SyncBatchNorm's statistics are no activations, and FSDP declares what its collectives are for.
_NO_EXCHANGES = (
    "/torch/nn/modules/_functions.py",
    "/_fsdp_collectives.py",
    "/torch/distributed/fsdp/_runtime_utils.py",
)
_DIFFERENTIABLE = "/torch/distributed/_functional_collectives.py"
_Observer = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


def _labels() -> dict[str, int]:
    """Digests of the short strings in the callers' variables, among which is a metric's name."""
    labels = {
        name: zlib.crc32(value.encode(errors="replace"))
        for frame in reversed(list(itertools.islice(stacks.user_frames(), 3)))
        for name, value in list(frame.f_locals.items())
        if type(value) is str and len(value) <= _LONGEST_LABEL and not name.startswith("__")
    }
    return dict(list(labels.items())[-_MOST_LABELS:])


def _complete(exchange: dict[str, Any]) -> None:
    """Adds what only the callers show."""
    files = [frame.f_code.co_filename for frame, _ in stacks.outwards(sys._getframe())]
    if any(file.endswith(_NO_EXCHANGES) for file in files):
        exchange.update(content="other", relays=0)
    exchange["in_graph"] |= any(file.endswith(_DIFFERENTIABLE) for file in files)


@guarded
def _observe(event: bytes, text: bytes) -> None:
    if trace.process.rank is None:
        return
    fields: dict[str, Any] = json.loads(text)
    if event == b"collective":
        trace.process.collectives += 1
        operation, inputs = fields["operation"], fields["inputs"]
        is_small = sum(math.prod(each["shape"]) for each in inputs) <= _SMALL
        if "exchange" in fields:
            _complete(fields["exchange"])
        if fields.get("nccl") and trace.settings["backend"] != "virtual":
            trace.process.on_real_gpu = True
        fields["source"] = stacks.source()
        if inputs and is_small and operation.startswith(("all_reduce", "reduce", "all_gather")):
            fields["labels"] = _labels()
        if isinstance(error := sys.exception(), Exception):
            fields["handling"] = endings.describe(error)
    trace.record(event.decode(), **fields)


_observer = _Observer(_observe)


@functools.cache
def start() -> None:
    """The probe slows every operator a little, so it waits for the first process group."""
    library.call("observe_collectives", _observer)
    # No thread may call into an interpreter that is shutting down.
    atexit.register(library.call, "observe_collectives", None)
