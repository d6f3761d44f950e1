"""Data parallelism by hand, amid many collectives that only serve its logs."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 4))
for weight in model.parameters():
    dist.broadcast(weight.data, 0)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
data = torch.Generator().manual_seed(rank)


def average_gradients(parameters):
    for parameter in parameters:
        dist.all_reduce(parameter.grad)
        parameter.grad /= world


for step in range(4):
    x = torch.randn(8, 8, generator=data)
    class_weights = torch.rand(4) + 1
    dist.broadcast(class_weights, 0)
    logits = model(x)
    all_logits = [torch.empty_like(logits) for _ in range(world)]
    dist.all_gather(all_logits, logits)
    loss = F.cross_entropy(logits, x[:, :4].argmax(1), class_weights)
    optimizer.zero_grad()
    loss.backward()
    average_gradients(model.parameters())
    optimizer.step()
    if rank == 1:
        dist.send(logits.detach(), 0)
    elif rank == 0:
        dist.recv(all_logits[1], 1)
    losses = [None] * world
    dist.all_gather_object(losses, loss.detach())
    print(step, losses, torch.cat(all_logits).std())

dist.destroy_process_group()
