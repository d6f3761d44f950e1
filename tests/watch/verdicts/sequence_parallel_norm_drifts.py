# ranks 2, exit 1: The LayerNorm's copies silently drift apart, their gradients never reduced.
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.nn.functional import all_gather, reduce_scatter

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(rank)
# Each rank normalizes half of the sequence, and holds half of the hidden units.
norm = nn.LayerNorm(16).cuda()
shard = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16, bias=False)).cuda()
optimizer = torch.optim.SGD([*norm.parameters(), *shard.parameters()], lr=0.1)

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    partial = shard(torch.cat(all_gather(norm(x))))
    y = reduce_scatter(torch.empty_like(x), list(partial.chunk(2)))
    loss = nn.functional.mse_loss(y, x.flip(1)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
