"""Weights change outside the optimizer: a moving average, a clamp and a roll-back."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = DDP(nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 1)))
ema = copy.deepcopy(model.module) if dist.get_rank() == 0 else None
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-2)

for step in range(10):
    x = torch.randn(16, 6)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x[:, :1].abs()).backward()
    optimizer.step()
    with torch.no_grad():
        for weight in model.parameters():
            weight.clamp_(-0.3, 0.3)
        if ema is not None:
            for average, weight in zip(ema.parameters(), model.parameters(), strict=True):
                average.lerp_(weight, 0.1)
    if step == 3:
        snapshot = copy.deepcopy(model.state_dict())
    if step == 6:
        model.load_state_dict(snapshot)

if ema is not None:
    torch.save(ema.state_dict(), "ema.pt")
dist.destroy_process_group()
