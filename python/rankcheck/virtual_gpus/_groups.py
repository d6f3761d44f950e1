"""`torch.distributed` on the virtual GPUs. A CPU-only torch has no NCCL group, and gets one."""

import dataclasses
import os
import types
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend
from torch.distributed import distributed_c10d

from rankcheck._probe.patching import wrap

from ._runtime import device_count, operators

_LOOPBACK = "127.0.0.1"
_NCCL_TIMEOUT = timedelta(minutes=10)


@dataclasses.dataclass
class Settings:
    address: str = _LOOPBACK


settings = Settings()


class ProcessGroupNCCL:
    """Code that sees `is_nccl_available()` goes on to name this class. Options are ignored."""

    class Options(Backend.Options):
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__("nccl", _NCCL_TIMEOUT)
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()


def _keep_gloo_on_loopback() -> None:
    """A Gloo group that the script makes itself would listen on the host's name."""

    @wrap(distributed_c10d, "_new_process_group_helper")
    def make_group(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if settings.address != _LOOPBACK or "GLOO_SOCKET_IFNAME" in os.environ:
            return original(*args, **options)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        try:
            return original(*args, **options)
        finally:
            del os.environ["GLOO_SOCKET_IFNAME"]


def _adapt_gloo_groups() -> None:
    @wrap(distributed_c10d, "_new_process_group_helper")
    def make_group(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        group, store = original(*args, **options)
        if isinstance(group, dist.ProcessGroup):  # A rank outside the group gets a marker.
            operators.adapt_gloo(group.boxed())
        return group, store


def _binds_every_group() -> bool:
    """Whether this torch's "nccl" is `nccl2`, as it is since 2.15."""
    has_nccl2 = hasattr(distributed_c10d, "_nccl2_device")
    return has_nccl2 and os.environ.get("TORCH_DIST_USE_NCCL2") != "0"


def _bind(group: Any, backend: Any) -> None:
    """Without a `device_id`, `nccl2` picks a device by the rank, and connects on it at once."""
    if group.process_group.bound_device_id is not None:
        return
    members = group.global_ranks_in_group
    rank = members[group.group_rank] if members else group.group_rank
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)) % device_count())
    group.process_group.bound_device_id = device
    backend.eager_connect_single_device(device)


def _pose_as_nccl() -> None:
    def connect(group: Any, _nccl_options: object) -> Any:
        carrier = dist.ProcessGroup(group.store, group.group_rank, group.group_size)
        timeout_ms = group.timeout // timedelta(milliseconds=1)
        members = group.global_ranks_in_group
        operators.connect(carrier.boxed(), settings.address, timeout_ms, members)
        backend = carrier._get_backend(torch.device("cuda"))
        if _binds_every_group():
            _bind(group, backend)
        return backend

    dist.Backend.register_backend("nccl", connect, extended_api=True, devices=["cuda"])
    _adapt_gloo_groups()
    # `new_group` would split a bound group's communicator, with methods that only NCCL has.
    vars(distributed_c10d).update(_get_split_source=lambda *_args: None)
    dist.Backend.backend_type_map["nccl"] = dist.ProcessGroup.BackendType.NCCL
    vars(distributed_c10d).update(
        _NCCL_AVAILABLE=True,
        ProcessGroupNCCL=ProcessGroupNCCL,
        default_pg_nccl_timeout=_NCCL_TIMEOUT,
    )
    vars(dist).update(ProcessGroupNCCL=ProcessGroupNCCL)


def install() -> None:
    if torch.version.cuda is None:
        _pose_as_nccl()
    _keep_gloo_on_loopback()
