# ranks 3, exit 1: NCCL hangs, since each isend waits for a peer that is itself inside an isend.
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
following, previous = (rank + 1) % dist.get_world_size(), (rank - 1) % dist.get_world_size()
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(3):
    x = torch.randn(8, 16, device="cuda")
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    mine, theirs = loss.detach().reshape(1), torch.empty(1, device="cuda")
    sending = dist.isend(mine, following)
    dist.recv(theirs, previous)
    sending.wait()
    print(f"step {step}: the previous rank's loss is {theirs.item():.3f}")

dist.destroy_process_group()
