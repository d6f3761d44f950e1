"""Usage: python -m rankcheck._rank [--built-in] TRAINER

The rank server of a Python trainer, as `rankcheck run` starts it. It imports torch and the trainer
once, and forks a process for each rank of each case. Until then nothing may run a backward pass or
touch CUDA.
"""

import gc
import importlib
import os
import sys
from functools import cache
from importlib import metadata

from rankcheck import virtual_gpus
from rankcheck._parts.torch_build import PartsError
from rankcheck._probe import library
from rankcheck._rank import server
from rankcheck.virtual_gpus import _stand_ins


def preload(backend: str) -> str:
    """Loads the library, and returns the type of the backend's devices."""
    if backend == "virtual":
        virtual_gpus.preload()
    library.load()
    if backend == "virtual":
        virtual_gpus.install()
    return "cpu" if backend == "gloo" else "cuda"


def warm_up() -> None:
    """Does once what every rank would spend longer on than on its training."""
    importlib.import_module("torch._dynamo")  # A rank's first optimizer does.
    # For each process group, torch 2.14 reads the metadata of every installed package.
    metadata.entry_points = cache(metadata.entry_points)  # type: ignore[assignment]
    metadata.entry_points(group="torch.distributed.backends")


def main(*trainer: str) -> None:
    device_type = preload(os.environ["RANKCHECK_BACKEND"])
    warm_up()
    from rankcheck._rank import adapter, launch  # These import torch.

    loaded = adapter.load(trainer[-1], built_in=trainer[0] == "--built-in")
    if os.environ["RANKCHECK_BACKEND"] in ("nccl", "gloo-cuda") or _stand_ins.are_loaded():
        adapter.refuse_started_cuda(loaded)
    gc.freeze()  # A rank's collector would otherwise copy every page of the server's objects.
    if rank := server.serve(loaded.greeting(device_type)):
        launch.run(rank, loaded.train)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (library.HarnessError, PartsError) as error:
        sys.exit(str(error))
