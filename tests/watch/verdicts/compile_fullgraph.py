# ranks 2, exit 0: CUDA compiles the loss as one graph, and trains.
import os

import torch
import torch.distributed as dist
from torch import nn


@torch.compile(fullgraph=True)
def criterion(logits, labels):
    return nn.functional.cross_entropy(logits, labels)


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    loss = criterion(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
