"""Wrong on purpose: the scope that scales the loss is never entered.

At 16 bits, `scale_loss` gives a context manager, as Apex's does. The loop takes it for the loss
and calls backward on it. Nothing is wrong with --precision 32.

    rankcheck watch --backend virtual --ranks 2 -- python scaled_loss.py
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--precision", type=int, choices=[16, 32], default=16)
half = parser.parse_args().precision == 16

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.GradScaler("cuda", init_scale=1024.0, enabled=half)


@contextmanager
def scale_loss(loss: torch.Tensor) -> Iterator[torch.Tensor]:
    yield scaler.scale(loss)
    scaler.unscale_(optimizer)


for _ in range(6):
    x = torch.randn(8, 16).cuda()
    with torch.autocast("cuda", enabled=half):
        loss: Any = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    if half:
        loss = scale_loss(loss)
    loss.backward()
    scaler.step(optimizer)
    scaler.update()

dist.destroy_process_group()
