"""The library's operators, and the functions of `torch.cuda` that the poser builds on them."""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

Device = torch.device | str | int | None

operators = torch.ops.virtual_gpus


def index_of(device: Device = None) -> int:
    """A device with no index is the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    index = device.index if isinstance(device, torch.device) else device
    return torch.accelerator.current_device_index() if index is None else index


def device_count() -> int:
    return int(operators.device_count())


def default_generator(device: Device = None) -> torch.Generator:
    generator: torch.Generator = operators.default_generator(index_of(device))
    return generator


def unsupported(what: str) -> Callable[..., None]:
    """A stand-in for something that only a real GPU has."""

    def refuse(*_args: object, **_options: object) -> None:
        operators.unsupported(what)

    return refuse


def properties(device: Device = None) -> types.SimpleNamespace:
    index = index_of(device)
    return types.SimpleNamespace(
        name="Virtual GPU",
        major=8,  # The first to have bfloat16.
        minor=0,
        total_memory=torch.accelerator.get_memory_info(index)[1],
        multi_processor_count=1,
        uuid=f"virtual-{index}",
        pci_domain_id=0,
        pci_bus_id=index,
        pci_device_id=0,
        is_integrated=0,
        is_multi_gpu_board=0,
        # What compute capability 8.0 has.
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=163 << 10,
        shared_memory_per_multiprocessor=164 << 10,
        L2_cache_size=40 << 20,
    )


class Stream(torch.Stream):
    """Every stream of a device is the same one, since kernels finish before they return."""

    cuda_stream = 0
    priority: int

    def __new__(cls, device: Device = None, priority: int = 0) -> Self:
        stream = super().__new__(cls, index_of(device), priority=priority)
        stream.priority = priority
        return stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


@contextlib.contextmanager
def _use_stream(stream: torch.Stream | None) -> Iterator[None]:
    with torch.accelerator.device_index(None if stream is None else stream.device_index):
        yield


def _by_index(function: Callable[[int], Any]) -> Callable[[Device], Any]:
    def call(device: Device = None) -> Any:
        return function(index_of(device))

    return call


FUNCTIONS: dict[str, object] = {
    "device_count": device_count,
    "synchronize": _by_index(torch.accelerator.synchronize),
    "mem_get_info": _by_index(torch.accelerator.get_memory_info),
    "Stream": Stream,
    "Event": torch.Event,
    "current_stream": _by_index(Stream),
    "default_stream": _by_index(Stream),
    "set_stream": lambda stream: None,
    "stream": _use_stream,
}


def avoid_gpu_only_paths() -> None:
    """Turns off optimisations that change no result, and that need a real GPU."""
    # An encoder in evaluation mode would make nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
