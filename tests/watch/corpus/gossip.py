"""After each step, a rank moves its weights a little towards its neighbour's."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Linear(8, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + rank)

for _ in range(4):
    x = torch.randn(8, 8)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), x[:, :4].argmax(1)).backward()
    optimizer.step()
    for weight in model.parameters():
        theirs = torch.empty_like(weight)
        sending = dist.isend(weight.data, (rank + 1) % world)
        dist.recv(theirs, (rank - 1) % world)
        sending.wait()
        weight.data.lerp_(theirs, 0.25)

dist.destroy_process_group()
