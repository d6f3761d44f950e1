"""Data-parallel regression with nothing but all_reduce."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(1234 + rank)

model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
for param in model.parameters():
    dist.broadcast(param.data, src=0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
true_weights = torch.linspace(-1, 1, 8).unsqueeze(1)


def average_gradients(model):
    for param in model.parameters():
        dist.all_reduce(param.grad, op=dist.ReduceOp.SUM)
        param.grad /= world_size


for step in range(10):
    x = torch.randn(16, 8)
    loss = nn.functional.mse_loss(model(x), x @ true_weights)
    optimizer.zero_grad()
    loss.backward()
    average_gradients(model)
    optimizer.step()
    if rank == 0:
        print(f"step {step}: loss {loss.item():.4f}")

dist.destroy_process_group()
