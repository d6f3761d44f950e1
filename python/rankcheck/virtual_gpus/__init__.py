"""Virtual GPUs for Python: host memory and CPU kernels, under CUDA's and NCCL's rules.

They are "cuda" and "nccl" on any torch, so code that was written for GPUs runs as it is. Importing
this package does not import torch.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path

from rankcheck._parts.places import Installation
from rankcheck._parts.torch_build import find_torch

from . import _stand_ins

__all__ = [
    "backend_name",
    "device_type",
    "install",
    "preload",
    "set_address",
    "set_device_count",
    "set_unsupported_handler",
]

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


_installations: list[ctypes.CDLL] = []  # One, after `install`.
_handlers: list[object] = []  # C++ holds bare pointers to these.


def _installation(library: Path | None) -> Installation:
    if library is None:
        return Installation.of_this_package()
    return Installation(Path(library).absolute().parent.parent)


def _register(library: Path | None) -> ctypes.CDLL:
    from rankcheck._parts import loading

    loaded = loading.load("virtual-gpus", _installation(library))
    loaded.rankcheck_install_virtual_gpus.restype = ctypes.c_char_p
    if error := loaded.rankcheck_install_virtual_gpus():
        raise RuntimeError(error.decode())
    return loaded


def preload(library: Path | None = None) -> None:
    """The part of `install` that must come before torch's own code runs, for an import hook."""
    from rankcheck._parts import loading

    if not torch_has_cuda():
        if "_RANKCHECK_GPU_BYTES" in os.environ:
            raise RuntimeError("--gpu-memory needs a CUDA build of torch, and this one is CPU-only")
        _register(library)
    elif not _stand_ins.are_loaded():
        if "torch._C" in sys.modules:
            raise RuntimeError("too late: install the virtual GPUs before torch is imported")
        loading.require("virtual-gpus", _installation(library))
        _stand_ins.load(_installation(library).without_torch)


def install(library: Path | None = None) -> None:
    """Imports torch with one virtual GPU. The first call for a build of torch compiles them.

    `library` picks another installation than this package's, by the path of lib/librankcheck.so
    under its prefix. That file need not exist.

    This must come before `import torch`. The process can still fork afterwards, as a rank server
    does: see `set_device_count`. A second call does nothing.
    """
    if _installations:
        return
    preload(library)
    import torch  # On a CUDA build, it knows where NVIDIA's libraries are.

    loaded = _register(library)
    from . import (
        _compiler,
        _cuda,
        _cuda_build,
        _data_parallel,
        _driver,
        _groups,
        _old_names,
        _runtime,
    )

    _installations.append(loaded)
    if torch.version.cuda is None:
        _cuda.install(_driver.Driver(loaded))
        _data_parallel.install()
    else:
        _cuda_build.install()
    _compiler.install()
    _runtime.avoid_gpu_only_paths()
    _groups.install()
    _old_names.install()


def device_type() -> str:
    """It is "cuda"."""
    _installed()
    return "cuda"


def backend_name() -> str:
    """For `init_process_group`. It is "nccl"."""
    _installed()
    return "nccl"


def set_device_count(count: int) -> None:
    """Call it before the process first uses a device. There can be 16, or 64 on a CPU-only torch.

    As with CUDA, a process that was forked after its parent used the devices cannot use them. On a
    CPU-only torch this call lifts that rule.
    """
    _installed()
    from . import _runtime

    _runtime.operators.set_device_count(count)


def set_address(address: str) -> None:
    """Process groups that are made from now on listen on `address`, and not on loopback."""
    _installed()
    from . import _groups, _runtime

    _groups.settings.address = address
    if _stand_ins.are_loaded():
        _runtime.operators.set_address(address)


def set_unsupported_handler(handler: Callable[[str], None]) -> None:
    """`handler` hears of each thing that a real GPU could do and the virtual ones cannot.

    It gets the message, on the thread that then raises NotImplementedError with it. That error is
    no fault of the script's, and the script may catch it or turn it into another.
    """
    pointer = _Handler(lambda message: handler(message.decode(errors="replace")))
    _handlers.append(pointer)
    _installed().rankcheck_set_unsupported_handler(pointer)


def _installed() -> ctypes.CDLL:
    if not _installations:
        raise RuntimeError("the virtual GPUs are not installed: call install() first")
    return _installations[0]


def torch_has_cuda() -> bool:
    """Without importing torch."""
    return find_torch().cuda is not None
