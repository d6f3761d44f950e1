"""Accumulation with a short last window, a warm-up from zero, and gradients zeroed in place."""

import contextlib

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

ACCUM = 3

dist.init_process_group("gloo")
torch.manual_seed(0)
dataset = TensorDataset(torch.randn(56, 6), torch.randn(56, 2))
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=4, sampler=sampler)
model = DDP(nn.Linear(6, 2), gradient_as_bucket_view=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 4))

for epoch in range(3):
    sampler.set_epoch(epoch)
    for i, (x, y) in enumerate(loader):
        window = min(ACCUM, len(loader) - i // ACCUM * ACCUM)
        boundary = i % ACCUM == window - 1
        with contextlib.nullcontext() if boundary else model.no_sync():
            (nn.functional.mse_loss(model(x), y) / window).backward()
        if boundary:
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad(set_to_none=False)

dist.destroy_process_group()
