"""A trainer whose rank 1 returns after an error, while rank 0 waits for a word from it."""

import torch
import torch.distributed as dist

from rankcheck.trainers import torch_ddp_trainer


def train(session):
    try:
        torch_ddp_trainer.train(session)
    except RuntimeError:
        if session.rank == 0:
            dist.recv(torch.zeros(1), src=1)
