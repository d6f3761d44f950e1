"""A trainer whose rank 1 returns after an error, while rank 0 waits for a word from it.

Each rank has shared memory, and a child that holds copies of its sockets.
"""

import multiprocessing
import time
from multiprocessing.shared_memory import SharedMemory

import torch
import torch.distributed as dist

from rankcheck.trainers import torch_ddp_trainer

held = []


def train(session):
    held.append(SharedMemory(create=True, size=1))
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
    try:
        torch_ddp_trainer.train(session)
    except RuntimeError:
        if session.rank == 0:
            dist.recv(torch.zeros(1), src=1)
