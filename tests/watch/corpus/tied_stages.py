"""Two pipeline stages. The first one's embedding is the last one's output layer."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

dist.init_process_group("gloo")
is_first = dist.get_rank() == 0
torch.manual_seed(dist.get_rank())
if is_first:
    stage = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 8))
else:
    stage = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 20, bias=False))
tied = stage[0 if is_first else -1].weight
dist.broadcast(tied.data, 0)
optimizer = torch.optim.Adam(stage.parameters(), lr=1e-2)
data = torch.Generator().manual_seed(0)

for _ in range(4):
    tokens = torch.randint(20, (13,), generator=data)
    buffer = torch.empty(12, 8)
    optimizer.zero_grad()
    if is_first:
        hidden = stage(tokens[:-1])
        dist.send(hidden.detach(), 1)
        dist.recv(buffer, 1)
        hidden.backward(buffer)
    else:
        dist.recv(buffer, 0)
        F.cross_entropy(stage(buffer.requires_grad_()), tokens[1:]).backward()
        dist.send(buffer.grad, 0)
    dist.all_reduce(tied.grad)
    optimizer.step()

dist.destroy_process_group()
