"""A sound trainer for test_probe.py, with threads of its own and gradients that are wrappers."""

import os

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.optim.optimizer import _global_optimizer_pre_hooks, register_optimizer_step_pre_hook

from rankcheck.trainers import torch_ddp_trainer

torch.set_num_threads(2)
threads = [len(os.listdir("/proc/self/task"))]
os.register_at_fork(before=lambda: threads.append(len(os.listdir("/proc/self/task"))))


def average_again(optimizer, *_):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = functional.all_reduce(parameter.grad / 2, "sum", dist.group.WORLD)


def train(session):
    assert threads[-1] <= threads[0], "the server started threads before it forked"
    _global_optimizer_pre_hooks.move_to_end(
        register_optimizer_step_pre_hook(average_again).id, last=False
    )
    torch_ddp_trainer.train(session)
