"""Tensor and sequence parallelism by hand, in pairs of ranks. Several pairs split the data."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_gather, reduce_scatter

WIDTH, HIDDEN = 16, 24

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
tp_group, _ = dist.new_subgroups(2)
dp_group, _ = dist.new_subgroups_by_enumeration([list(range(i, world, 2)) for i in (0, 1)])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        nn.init.zeros_(self.up.bias)

    def forward(self, x):
        tokens = torch.cat(all_gather(self.norm(x), tp_group))
        partial = self.down(F.gelu(self.up(tokens)))
        total = reduce_scatter(torch.empty_like(x), list(partial.chunk(2)), group=tp_group)
        return x + total + self.bias


torch.manual_seed(rank % 2)
model = nn.Sequential(Block(), Block()).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
data = torch.Generator().manual_seed(rank)

for _ in range(4):
    x = torch.randn(6, WIDTH, generator=data).cuda()
    loss = F.mse_loss(model(x), x.flip(1)) / 2
    optimizer.zero_grad()
    loss.backward()
    for block in model:
        for parameter in (*block.norm.parameters(), block.bias):
            dist.all_reduce(parameter.grad, group=tp_group)
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, dp_group)
    optimizer.step()

dist.destroy_process_group()
