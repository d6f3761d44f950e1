"""Posing as CUDA: supplies the bindings that a CPU-only torch lacks, so that `torch.cuda` runs."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from . import _runtime
from ._driver import Driver
from ._runtime import operators, unsupported

_C: Any = torch._C

# What the rules of the virtual group were taken from: 2.28.9.
_NCCL_VERSION = (2 << 32) | (28 << 16) | 9

_UNSUPPORTED_BINDINGS = {
    "_cuda_cudaCachingAllocator_raw_alloc": "raw allocations",
    "_cuda_customAllocator": "custom allocators",
    "_cuda_getCurrentBlasHandle": "cuBLAS handles",
    "_cuda_getStreamFromExternal": "external streams",
    "_cuda_memorySnapshot": "memory snapshots",
    "_cuda_record_memory_history": "memory snapshots",
}
_UNSUPPORTED_FUNCTIONS = (
    "clock_rate",
    "cudart",
    "device_memory_used",
    "graph_pool_handle",
    "make_graphed_callables",
    "memory_usage",
    "power_draw",
    "temperature",
    "utilization",
)
_UNSUPPORTED_CLASSES = ("CUDAGraph", "ExternalStream", "MemPool")
_LEGACY_TENSOR_KINDS = (
    "BFloat16",
    "Bool",
    "Byte",
    "Char",
    "Double",
    "Float",
    "Half",
    "Int",
    "Long",
)


def _nothing(*_args: object) -> None:
    pass


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else int(_C._accelerator_exchangeDevice(index))


class _DefaultGenerators:
    """In place of a tuple, because the number of devices changes after a fork."""

    def __len__(self) -> int:
        return _runtime.device_count()

    def __getitem__(self, index: int) -> torch.Generator:
        return _runtime.default_generator(range(len(self))[index])


def _supply_initialization(driver: Driver) -> None:
    """torch's own lazy start runs, as `init_device_mesh` and forks depend on when it does."""

    def count_devices() -> int:
        driver.start()  # `is_available` does, unlike `device_count`.
        return _runtime.device_count()

    vars(_C).update(
        _cuda_init=driver.start,
        _cuda_isInBadFork=driver.is_in_bad_fork,
        _cuda_getDeviceCount=count_devices,
    )
    vars(torch.cuda).update(_is_in_bad_fork=driver.is_in_bad_fork, _cudart=types.SimpleNamespace())


def _supply_bindings() -> None:
    vars(_C).update(
        {name: unsupported(what) for name, what in _UNSUPPORTED_BINDINGS.items()},
        _cuda_getDevice=_C._accelerator_getDeviceIndex,
        _cuda_setDevice=_C._accelerator_setDeviceIndex,
        _cuda_getCurrentRawStream=lambda index: 0,  # Dynamo asks, and every optimizer imports it.
        _cuda_canDeviceAccessPeer=lambda index, peer: True,
        _cuda_getArchFlags=lambda: "sm_80",
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_memoryStats=_C._accelerator_getDeviceStats,
        _cuda_resetPeakMemoryStats=_C._accelerator_resetPeakStats,
        _cuda_resetAccumulatedMemoryStats=_nothing,
        _cuda_setMemoryFraction=_nothing,
        _cuda_emptyCache=_nothing,
        _cuda_ipc_collect=_nothing,
        _cuda_clearCublasWorkspaces=_nothing,
        _cuda_sleep=_nothing,
        _cuda_set_sync_debug_mode=_nothing,
        _nccl_version=lambda: _NCCL_VERSION,
        _nccl_version_suffix=lambda: b"",
    )


def _supply_functions() -> None:
    vars(torch.cuda).update(
        _runtime.FUNCTIONS,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=functools.partial(_exchange_device),  # Dynamo needs them distinct.
        _get_device_properties=_runtime.properties,
        default_generators=_DefaultGenerators(),
        is_current_stream_capturing=lambda: False,
    )
    vars(torch.cuda.memory).update(mem_get_info=torch.cuda.mem_get_info)
    vars(torch.cuda.nvtx)["_nvtx"] = types.SimpleNamespace(
        **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), _nothing)
    )
    for name in _UNSUPPORTED_FUNCTIONS:
        setattr(torch.cuda, name, unsupported(f"torch.cuda.{name}"))
    for name in _UNSUPPORTED_CLASSES:
        getattr(torch.cuda, name).__new__ = unsupported(f"torch.cuda.{name}")


def _supply_storages() -> None:
    """The bindings refuse CUDA storages at compile time. `torch.load` and FSDP need them."""

    def new(cls: type, *size: int, **options: Any) -> Any:
        device = options.get("device")
        if device is None or torch.device(device).type != "cuda":
            return _C.StorageBase.__new__(cls, *size, **options)
        return torch.empty(size or 0, dtype=torch.uint8, device=device).untyped_storage()

    def resize(storage: torch.UntypedStorage, size_bytes: int) -> Any:
        if storage.device.type != "cuda":
            return _C.StorageBase.resize_(storage, size_bytes)
        operators.resize_storage(storage, size_bytes)
        return storage

    methods: dict[str, Callable[..., Any]] = {
        "__new__": new,
        "resize_": resize,
        "_share_cuda_": unsupported("sending a CUDA tensor to another process"),
    }
    for name, method in methods.items():
        setattr(torch.UntypedStorage, name, method)


class _LegacyTensorType(type):
    """`torch.cuda.FloatTensor` and its kin, whose constructors are compiled out."""

    on_host: Any

    def __call__(cls, *args: object) -> Any:
        return cls.on_host(*args).cuda()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.__name__


def _supply_legacy_tensor_types() -> None:
    for name in (f"{kind}Tensor" for kind in _LEGACY_TENSOR_KINDS):
        on_host = getattr(torch, name)
        members = {"on_host": on_host, "dtype": on_host.dtype, "is_cuda": True}
        # `Tensor.type` goes by the class's name.
        setattr(torch.cuda, name, _LegacyTensorType(f"torch.cuda.{name}", (), members))
    set_default = torch.set_default_tensor_type

    def set_default_on_host(kind: Any) -> None:
        if getattr(kind, "__name__", kind).startswith("torch.cuda."):
            operators.unsupported("a CUDA type in torch.set_default_tensor_type")
        set_default(kind)

    vars(torch).update(set_default_tensor_type=set_default_on_host)


def _profile_only_the_host() -> None:
    """Asked for CUDA's activity, the profiler would print a backtrace for every operator."""
    profile: Any = torch.autograd.profiler.profile
    start = profile.__init__

    @functools.wraps(start)
    def start_on_host(*args: Any, **options: Any) -> None:
        options.pop("use_cuda", None)
        start(*args, **options | {"use_device": None, "use_cpu": True})

    profile.__init__ = start_on_host


def install(driver: Driver) -> None:
    _supply_initialization(driver)
    _supply_bindings()
    _supply_functions()
    _supply_storages()
    _supply_legacy_tensor_types()
    _profile_only_the_host()
    torch.backends.cudnn.enabled = False  # Or every LSTM warns that there is none.
