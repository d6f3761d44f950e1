"""Wrong on purpose: every rank builds a path from a name that only rank 0 has.

The logger opens its run on rank 0 alone, so three ranks of four crash. Nothing is wrong on one GPU.

    rankcheck watch --backend virtual --ranks 1,4 -- python rank_specific_state.py
"""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn


class Logger:
    def __init__(self, project: str) -> None:
        self.name: Any = f"{project}-0" if dist.get_rank() == 0 else None


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
logger = Logger("classifier")

for epoch in range(2):
    for x in torch.randn(4, 8, 16).cuda():
        loss = nn.CrossEntropyLoss()(model(x), x[:, :4].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    folder = Path("checkpoints", logger.name)
    if dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.module.state_dict(), folder / f"epoch-{epoch}.pt")

dist.destroy_process_group()
