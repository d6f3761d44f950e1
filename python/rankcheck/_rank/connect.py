"""Brings up a rank's default process group, and the variables that torchrun would have set."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, TCPStore

from rankcheck import virtual_gpus
from rankcheck._rank.server import Rank
from rankcheck.job import Job

# Those of whatever launched rankcheck itself describe another world, and frameworks read them.
_LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "TORCHELASTIC_")


def _torchrun_variables(rank: Rank, job: Job) -> dict[str, object]:
    # Virtual GPUs are numbered across the whole launch, as if it had one machine.
    is_virtual = job.backend == "virtual"
    local_rank = torch.device(rank.devices[0]).index if is_virtual else rank.local_rank
    local_processes = job.processes if is_virtual else rank.local_processes
    return {
        "RANK": rank.rank,
        "WORLD_SIZE": job.processes,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": local_processes,
        "GROUP_RANK": rank.rank // local_processes,
        "MASTER_ADDR": rank.store_address,
        "MASTER_PORT": rank.store_port,
        "TORCHELASTIC_RUN_ID": "rankcheck",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_USE_AGENT_STORE": True,  # The store is served already.
    }


def _set_launcher_variables(rank: Rank, job: Job) -> None:
    variables = _torchrun_variables(rank, job)
    for name in list(os.environ):
        if name in variables or name.startswith(_LAUNCHER_PREFIXES):
            del os.environ[name]
    if job.strategy == "ddp":
        os.environ.update({name: str(value) for name, value in variables.items()})


def _set_up_transport(rank: Rank, job: Job) -> str:
    """Returns its name. The settings hold for groups that the trainer makes, too."""
    if rank.interface:
        os.environ["GLOO_SOCKET_IFNAME"] = rank.interface
    if job.backend == "virtual":
        virtual_gpus.set_address(rank.address)
    # The library has set NCCL's variables: see harness/backends/nccl_variables.cpp.
    return "nccl" if job.backend in ("nccl", "virtual") else "gloo"


def connect(rank: Rank, job: Job) -> None:
    _set_launcher_variables(rank, job)
    timeout = timedelta(seconds=rank.timeout_s)
    listener = rank.store_listener
    store = TCPStore(
        rank.store_address,
        rank.store_port,
        is_master=listener is not None,
        timeout=timeout,
        wait_for_workers=False,
        # Left to itself, the store would listen on every interface.
        master_listen_fd=None if listener is None else os.dup(listener),
    )
    dist.init_process_group(
        _set_up_transport(rank, job),
        store=PrefixStore("rankcheck/group", store),
        rank=rank.rank,
        world_size=job.processes,
        timeout=timeout,
    )
