"""Two pipeline stages, one on each rank."""

import torch
import torch.distributed as dist
from torch import nn

MICRO_BATCHES, WIDTH = 2, 8

dist.init_process_group("gloo")
is_first = dist.get_rank() == 0
torch.manual_seed(dist.get_rank())
stage = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
optimizer = torch.optim.SGD(stage.parameters(), lr=0.1 if is_first else 0.05)
data = torch.Generator().manual_seed(5)

for _ in range(6):
    optimizer.zero_grad()
    for x in torch.randn(MICRO_BATCHES, 4, WIDTH, generator=data):
        buffer = torch.empty(4, WIDTH)
        if is_first:
            activations = stage(x)
            dist.send(activations.detach(), dst=1)
            dist.recv(buffer, src=1)
            activations.backward(buffer)
        else:
            dist.recv(buffer, src=0)
            buffer.requires_grad_()
            (nn.functional.mse_loss(stage(buffer), x.tanh()) / MICRO_BATCHES).backward()
            dist.send(buffer.grad, dst=0)
    optimizer.step()

dist.destroy_process_group()
