"""Trains a small classifier under DDP, with gradient accumulation. See docs/walk-through.md."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

ACCUMULATION = 2

dist.init_process_group("gloo")
torch.manual_seed(0)
inputs = torch.randn(512, 16)
data = TensorDataset(inputs, (inputs.sum(1) > 0).long())
sampler = DistributedSampler[int](data)
model = DistributedDataParallel(nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 2)))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for index, (batch, labels) in enumerate(DataLoader(data, 16, sampler=sampler)):
        is_last = index % ACCUMULATION == ACCUMULATION - 1
        with model.no_sync() if is_last else nullcontext():
            loss = nn.functional.cross_entropy(model(batch), labels)
            torch.autograd.backward(loss / ACCUMULATION)
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss:.3f}")
dist.destroy_process_group()
