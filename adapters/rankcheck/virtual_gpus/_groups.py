"""`torch.distributed` on the virtual GPUs."""

import contextlib
import dataclasses
import functools
import os
import types
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from ._runtime import operators

_LOOPBACK = "127.0.0.1"
_NCCL_TIMEOUT = timedelta(minutes=10)


@dataclasses.dataclass
class Settings:
    address: str = _LOOPBACK


settings = Settings()


class ProcessGroupNCCL:
    """Code that sees `is_nccl_available()` goes on to name this class. Options are ignored."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()
            self._timeout = _NCCL_TIMEOUT


@contextlib.contextmanager
def _gloo_on_loopback() -> Iterator[None]:
    """A Gloo group that the script makes itself would listen on the host's name."""
    if settings.address != _LOOPBACK or "GLOO_SOCKET_IFNAME" in os.environ:
        yield
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        yield
    finally:
        del os.environ["GLOO_SOCKET_IFNAME"]


def _adapt_gloo_groups() -> None:
    make_group = distributed_c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_adapted_group(*args: Any, **options: Any) -> Any:
        with _gloo_on_loopback():
            group, store = make_group(*args, **options)
        if isinstance(group, dist.ProcessGroup):  # A rank outside the group gets a marker.
            operators.adapt_gloo(group.boxed())
        return group, store

    vars(distributed_c10d).update(_new_process_group_helper=make_adapted_group)


def install(name: str, device_type: str) -> None:
    def connect(group: Any, _nccl_options: object) -> Any:
        carrier = dist.ProcessGroup(group.store, group.group_rank, group.group_size)
        timeout_ms = group.timeout // timedelta(milliseconds=1)
        members = group.global_ranks_in_group
        operators.connect(carrier.boxed(), settings.address, timeout_ms, members)
        return carrier._get_backend(torch.device(device_type))

    dist.Backend.register_backend(name, connect, extended_api=True, devices=[device_type])
    _adapt_gloo_groups()
    if name == dist.Backend.NCCL:
        dist.Backend.backend_type_map[name] = dist.ProcessGroup.BackendType.NCCL
        vars(distributed_c10d).update(
            _NCCL_AVAILABLE=True,
            ProcessGroupNCCL=ProcessGroupNCCL,
            default_pg_nccl_timeout=_NCCL_TIMEOUT,
        )
        vars(dist).update(ProcessGroupNCCL=ProcessGroupNCCL)
