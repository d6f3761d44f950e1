"""Rank 0 evaluates, logs and saves, and takes its time, while the others wait in a barrier."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1)))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
held_out = torch.randn(32, 5)

for epoch in range(2):
    model.train()
    for x in torch.randn(4, 8, 5):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()
    if rank == 0:
        model.eval()
        with torch.no_grad():
            error = (model.module(held_out) - held_out[:, :1]).abs().mean()
        with open("history.csv", "a") as history:
            print(epoch, error.item(), sep=",", file=history)
        torch.save(model.module.state_dict(), "last.tmp")
        os.replace("last.tmp", "last.pt")
        if epoch == 0:
            time.sleep(6)  # Stands in for a slow benchmark.
    dist.barrier()

model.module.load_state_dict(torch.load("last.pt"))
dist.destroy_process_group()
