"""A column- and row-parallel MLP: the ranks read the same batch and hold different weights."""

import torch
import torch.distributed as dist
from torch import nn


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, partial):
        total = partial.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, grad):
        return grad


dist.init_process_group("gloo")
hidden = 32 // dist.get_world_size()
torch.manual_seed(1 + dist.get_rank())
mlp = nn.Sequential(nn.Linear(8, hidden), nn.GELU(), nn.Linear(hidden, 8, bias=False))
optimizer = torch.optim.Adam(mlp.parameters(), lr=1e-2)
data = torch.Generator().manual_seed(0)

for _ in range(8):
    x = torch.randn(16, 8, generator=data)
    loss = nn.functional.mse_loss(SumOverRanks.apply(mlp(x)), x.cos())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
