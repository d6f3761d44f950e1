# ranks 2, exit 0: Each GPU draws its own batches, and averaged gradients keep the replicas equal.
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + rank)

for _ in range(3):
    tokens = torch.randint(50, (4, 9), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
    optimizer.step()

dist.destroy_process_group()
