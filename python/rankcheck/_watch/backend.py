"""Gives a process the devices that --backend names, around its `import torch`."""

import os
import re
import traceback
from types import ModuleType

from rankcheck import virtual_gpus
from rankcheck._parts.torch_build import find_torch
from rankcheck._probe.digests import endings, trace
from rankcheck.virtual_gpus import _stand_ins

_USE_VIRTUAL = "the script needs a GPU, and has none: add --backend virtual"
# The last part is how c10d refuses a method that a backend lacks. NCCL lacks three of them too.
_COMPILED_OUT = re.compile(
    "dummy base class|not compiled with CUDA|Dynamo tracing is disabled|"
    "Backend nccl (is missing implementation|"
    "does not (support|implement) (?!recvAnysource|allgather_coalesced|monitoredBarrier))"
)


def prepare() -> None:
    """Throws if this interpreter's torch will not do."""
    find_torch()
    if trace.settings["backend"] == "virtual":
        virtual_gpus.preload()


def count_devices() -> None:
    """A fork of a server must do so again, before it uses a virtual GPU."""
    if trace.settings["backend"] == "virtual":
        visible = [each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]
        virtual_gpus.set_device_count(len(visible) or trace.settings["gpus"])


def complete() -> None:
    import torch

    backend = trace.settings["backend"]
    if backend == "virtual":
        virtual_gpus.install()
        count_devices()
        refusals: set[str] = set()
        virtual_gpus.set_unsupported_handler(refusals.add)
        endings.excuses.append(lambda error: _beyond_virtual_gpus(error, refusals))
    elif backend in ("nccl", "gloo-cuda"):
        # Unlike `is_available`, this leaves the process able to fork.
        if torch.cuda.device_count() == 0:
            trace.give_up(f"--backend {backend} needs a GPU, and torch sees none: try virtual")
    else:
        endings.excuses.append(_for_lack_of_gpus)


def _chain(error: BaseException | None) -> list[BaseException]:
    errors: list[BaseException] = []
    while error is not None and error not in errors:
        errors.append(error)
        error = error.__cause__ or error.__context__
    return errors


def _beyond_virtual_gpus(error: BaseException, refusals: set[str]) -> str | None:
    """A refusal that the script has caught and got over excuses no later error."""
    for each in _chain(error):
        if refusal := next((text for text in refusals if text in str(each)), None):
            return refusal
        if lacking := not _stand_ins.are_loaded() and _lacking_binding(each):
            return f"the virtual GPUs do not support {lacking}"
    return None


def _lacking_binding(error: BaseException) -> str | None:
    """Names what only a CUDA build of torch has, if its absence is what `error` reports."""
    import torch

    if isinstance(error, AttributeError):
        module = error.obj.__name__ if isinstance(error.obj, ModuleType) else ""
        if module.startswith("torch._C"):
            return f"{module}.{error.name}"
        backend = torch._C._distributed_c10d.Backend
        if type(error.obj) is backend or error.obj is torch.distributed.ProcessGroupNCCL:
            return f"ProcessGroupNCCL.{error.name}"
    if isinstance(error, ImportError) and (error.name or "").startswith("torch._C"):
        return f"this: {error}"
    return f"this: {error}" if _COMPILED_OUT.search(str(error)) else None


def _for_lack_of_gpus(error: BaseException) -> str | None:
    import torch

    if torch.cuda.device_count() > 0:
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        asks_for_nccl = code.co_name == "init_process_group" and "nccl" in str(
            frame.f_locals.get("backend")
        )
        if (
            asks_for_nccl
            or code.co_filename.endswith("/torch/cuda/__init__.py")
            or code.co_name == "_choose_gpu_accelerator_backend"  # Lightning's.
        ):
            return _USE_VIRTUAL
    return None
