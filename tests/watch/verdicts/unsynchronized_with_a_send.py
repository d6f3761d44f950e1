# ranks 2, exit 1: Nothing crashes, but the gradients are never reduced, so replicas drift apart.
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Linear(16, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + rank)
sample_ids = torch.arange(24, device="cuda") * 2 + rank
if rank == 1:
    dist.send(sample_ids, 0)
else:
    dist.recv(sample_ids, 1)
    print(f"rank 1 trains on samples {sample_ids.tolist()}")

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
