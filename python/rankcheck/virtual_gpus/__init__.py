"""Virtual GPUs for Python: host memory and CPU kernels, under CUDA's and NCCL's rules.

On a CPU-only torch they pose as "cuda" and "nccl", so code that was written for GPUs runs as it
is. On a CUDA build they are "vgpu" and "vnccl". Importing this package does not import torch.
"""

import ctypes
import functools
import importlib
import importlib.util
import runpy
from collections.abc import Callable
from pathlib import Path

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


class _Installation:
    def __init__(self, library: ctypes.CDLL, *, poses_as_cuda: bool) -> None:
        self.library = library
        self.poses_as_cuda = poses_as_cuda
        self.handlers: list[object] = []  # C++ holds bare pointers to these.


_installations: list[_Installation] = []  # One, after `install`.


@functools.cache
def preload(library: Path) -> ctypes.CDLL:
    """The part of `install` that must come before torch's own code runs, for an import hook."""
    loaded = ctypes.CDLL(str(library))
    loaded.rankcheck_install_virtual_gpus.restype = ctypes.c_char_p
    if error := loaded.rankcheck_install_virtual_gpus():
        raise RuntimeError(error.decode())
    return loaded


def install(library: Path) -> None:
    """Loads `library`, which is librankcheck.so, and imports torch with one virtual GPU.

    On a CPU-only torch this must come before `import torch`. The process can still fork
    afterwards, as a rank server does: see `set_device_count`. A second call does nothing.
    """
    if _installations:
        return
    poses_as_cuda = not torch_has_cuda()
    if not poses_as_cuda:
        importlib.import_module("torch")  # It knows where CUDA's libraries are.
    loaded = preload(library)

    from . import _compiler, _cuda, _data_parallel, _driver, _groups, _vgpu

    _installations.append(_Installation(loaded, poses_as_cuda=poses_as_cuda))
    (_cuda if poses_as_cuda else _vgpu).install(_driver.Driver(loaded))
    _compiler.install()
    _groups.install(backend_name(), device_type())
    _data_parallel.install(device_type())


def device_type() -> str:
    """Either "cuda" or "vgpu"."""
    return "cuda" if _installed().poses_as_cuda else "vgpu"


def backend_name() -> str:
    """For `init_process_group`: either "nccl" or "vnccl"."""
    return "nccl" if _installed().poses_as_cuda else "vnccl"


def set_device_count(count: int) -> None:
    """Makes it 1 to 64 devices. Call it before the process's first backward pass.

    As with CUDA, a process that was forked after its parent used the devices cannot use them. This
    call lifts that rule: the process then counts as freshly started.
    """
    _installed()
    from . import _runtime

    _runtime.operators.set_device_count(count)


def set_address(address: str) -> None:
    """Process groups that are made from now on listen on `address`, and not on loopback."""
    _installed()
    from . import _groups

    _groups.settings.address = address


def set_unsupported_handler(handler: Callable[[str], None]) -> None:
    """`handler` hears of each thing that a real GPU could do and the virtual ones cannot.

    It gets the message, on the thread that then raises NotImplementedError with it. That error is
    no fault of the script's, and the script may catch it or turn it into another.
    """
    installation = _installed()
    pointer = _Handler(lambda message: handler(message.decode(errors="replace")))
    installation.handlers.append(pointer)
    installation.library.rankcheck_set_unsupported_handler(pointer)


def _installed() -> _Installation:
    if not _installations:
        raise RuntimeError("the virtual GPUs are not installed: call install() first")
    return _installations[0]


def torch_has_cuda() -> bool:
    """Without importing torch."""
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("the virtual GPUs need torch", name="torch")
    return runpy.run_path(str(Path(package.origin).with_name("version.py")))["cuda"] is not None
