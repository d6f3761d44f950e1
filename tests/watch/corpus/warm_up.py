"""It runs with or without a launcher. Its rate starts at 0, and NumPy shuffles its samples."""

import os

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

rank, world = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
torch.manual_seed(0)
# A batch uses a few rows of a large table.
model = nn.Sequential(nn.Embedding(50000, 4), nn.Flatten())
if world > 1:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step // 2))
scaler = torch.amp.GradScaler("cpu")
tokens = torch.arange(100, 132)

for epoch in range(2):
    order = np.random.default_rng(epoch).permutation(len(tokens))
    for batch in tokens[order[rank::world]].split(8):
        loss = nn.functional.cross_entropy(model(batch), batch % 4)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()

if world > 1:
    dist.destroy_process_group()
