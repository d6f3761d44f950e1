"""Tells a program that asks for "vgpu" or "vnccl" what to write in their place."""

import re
import sys

from torch.distributed import distributed_c10d

from rankcheck._probe.patching import before

_ADVICE = 'the virtual GPUs are "cuda" and "nccl", not "vgpu" and "vnccl"'
_OLD_NAME = re.compile(r"\b(vgpu|vnccl)\b")


def _check_backend(_config: object, backend: object) -> None:
    if _OLD_NAME.search(str(backend)):
        raise ValueError(_ADVICE)


def _advise(_kind: object, error: BaseException, _traceback: object) -> None:
    """torch itself refuses a device or a module that it does not know."""
    if isinstance(error, RuntimeError | AttributeError) and _OLD_NAME.search(str(error)):
        error.add_note(_ADVICE)


def install() -> None:
    before(distributed_c10d.BackendConfig, "__init__", _check_backend)
    before(sys, "excepthook", _advise)
