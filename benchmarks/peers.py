"""The ways in which PyTorch's users run a distributed test, on the case of twenty-steps.toml.

Each returns the mean seconds that a case takes. None of them checks anything.
"""

import tempfile
import time
import tomllib
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

DATA = tomllib.loads(Path(__file__).with_name("twenty-steps.toml").read_text())["job"]["data"]
FEATURES, HIDDEN, CLASSES = 8, 32, 2  # As in harness/job/generate.cpp.


def train() -> None:
    layers = nn.Sequential(
        nn.Linear(FEATURES, HIDDEN),
        nn.Tanh(),
        nn.Linear(HIDDEN, HIDDEN),
        nn.GELU(),
        nn.Linear(HIDDEN, CLASSES),
    )
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
    for batch in torch.split(torch.randn(DATA["samples_per_rank"], FEATURES), DATA["batch_size"]):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), (batch[:, 0] > 0).long())
        torch.autograd.backward(loss)
        optimizer.step()
    dist.barrier()


def rank_main(rank: int, ranks: int, folder: str, more_cases: int) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    train()
    start = time.perf_counter()
    for _ in range(more_cases):
        train()
    if rank == 0 and more_cases:
        Path(folder, "seconds").write_text(str(time.perf_counter() - start))
    dist.destroy_process_group()


def fresh_processes(method: str, ranks: int, cases: int) -> float:
    start = time.perf_counter()
    for _ in range(cases):
        with tempfile.TemporaryDirectory() as folder:
            mp.start_processes(rank_main, (ranks, folder, 0), ranks, start_method=method)  # type: ignore[attr-defined,no-untyped-call]
    return (time.perf_counter() - start) / cases


def spawn(ranks: int) -> float:
    """As PyTorch's MultiProcessTestCase does."""
    return fresh_processes("spawn", ranks, 1)


def fork_server(ranks: int) -> float:
    # An optimizer imports torch._dynamo on first use.
    mp.set_forkserver_preload([__name__, "torch._dynamo"])
    fresh_processes("forkserver", ranks, 1)
    return fresh_processes("forkserver", ranks, 8)


def reused_workers(ranks: int) -> float:
    """As PyTorch's MultiProcContinuousTest does. One case's state leaks into the next."""
    cases = 15
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(rank_main, (ranks, folder, cases), ranks, start_method="forkserver")  # type: ignore[attr-defined,no-untyped-call]
        return float(Path(folder, "seconds").read_text()) / cases
