# ranks 2, exit 1: CUDA refuses a host tensor as clamp's limit, even one with no dimensions.
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
limit = torch.log(torch.tensor(100.0))

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    logits = torch.clamp(model(x), max=limit)
    loss = nn.functional.cross_entropy(logits, x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
