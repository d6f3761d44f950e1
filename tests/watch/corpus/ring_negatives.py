"""Contrastive training in which each rank borrows its neighbour's embeddings as negatives."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)


def pass_along(tensor):
    received = torch.empty_like(tensor)
    request = dist.isend(tensor, (rank + 1) % world)
    dist.recv(received, (rank - 1) % world)
    request.wait()
    return received


encoder = DDP(nn.Linear(10, 6))
optimizer = torch.optim.Adam(encoder.parameters(), lr=1e-2)

for step in range(6):
    x = torch.randn(8, 10)
    queries, keys = F.normalize(encoder(torch.cat([x, x + 0.1 * torch.randn_like(x)]))).chunk(2)
    if step >= 2:  # Warm up on local negatives.
        keys = torch.cat([keys, pass_along(keys.detach().contiguous())])
    loss = F.cross_entropy(queries @ keys.T / 0.1, torch.arange(8))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
