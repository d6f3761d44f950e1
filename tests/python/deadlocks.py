"""A trainer for test_deadlocks.py: it meets its peer as the job's seed says, and then trains."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

from rankcheck.trainers import torch_ddp_trainer


def mismatch(rank, value):
    if rank == 0:
        dist.all_reduce(value)
    else:
        dist.broadcast(value, 0)


def crossed_groups(rank, value):
    groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    dist.all_reduce(value, group=groups[rank])
    dist.all_reduce(value, group=groups[1 - rank])


def both_receive(rank, value):
    dist.recv(value, 1 - rank)
    dist.send(value, 1 - rank)


def other_tags(rank, value):
    (dist.recv if rank == 0 else dist.send)(value, 1 - rank, tag=rank + 1)


def early_receive(rank, value):
    """Sound, although its traces look like those of `both_receive` for a while."""
    pending = dist.irecv(value.clone(), 1 - rank)
    ThreadPoolExecutor().submit(time.sleep, 1.5).result()
    dist.send(value, 1 - rank)
    pending.wait()
    # It is never answered, as if it listened for a request to stop.
    return dist.irecv(value, 1 - rank, tag=7)


MEETINGS = (mismatch, crossed_groups, both_receive, other_tags, early_receive)


def train(session):
    pending = MEETINGS[session.job.seed](session.rank, torch.ones(2, device=session.device))
    torch_ddp_trainer.train(session)
    time.sleep(0.5 * session.rank)
    del pending
