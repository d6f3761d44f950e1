"""Local SGD: the ranks train on their own, and average their weights every third step."""

import torch
import torch.distributed as dist
from torch import nn

PERIOD = 3


@torch.no_grad()
def average_weights(model):
    for weight in model.parameters():
        dist.all_reduce(weight)
        weight /= dist.get_world_size()


dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + dist.get_rank())

for step in range(1, 13):
    x = torch.randn(16, 6)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
    if step % PERIOD == 0:
        average_weights(model)

dist.destroy_process_group()
