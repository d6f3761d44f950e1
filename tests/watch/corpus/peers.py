"""Mutual learning: each rank's model learns from one batch, and from its peers' predictions."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
model = nn.Linear(8, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.Generator().manual_seed(0)

for _ in range(4):
    x = torch.randn(8, 8, generator=data)
    logits = model(x)
    opinions = [torch.empty_like(logits) for _ in range(world)]
    dist.all_gather(opinions, logits.detach())
    consensus = torch.stack(opinions).mean(0).softmax(1)
    loss = F.cross_entropy(logits, x[:, :4].argmax(1)) + F.cross_entropy(logits, consensus)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
