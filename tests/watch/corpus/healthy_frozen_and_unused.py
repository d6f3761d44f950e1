"""A frozen backbone, two task heads that take turns, and a pooler that nothing calls."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class MultiTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(8, 16).requires_grad_(False)
        self.adapter = nn.Linear(16, 16)
        self.pooler = nn.Linear(16, 16)
        self.heads = nn.ModuleList([nn.Linear(16, 3), nn.Linear(16, 3)])

    def forward(self, x, task):
        return self.heads[task](self.adapter(self.backbone(x).relu()))


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(MultiTask(), find_unused_parameters=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(9):
    task = (step + rank) % 3 % 2
    x = torch.randn(8, 8)
    loss = nn.functional.cross_entropy(model(x, task), x[:, task : task + 3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
