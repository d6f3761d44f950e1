# ranks 3, exit 1: NCCL hangs, since rank 2 never joins the communicator of the first batch.
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
group = dist.new_group([0, 1, 2])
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
    if rank < 2:
        send = dist.P2POp(dist.isend, mine, 1 - rank, group)
        receive = dist.P2POp(dist.irecv, theirs, 1 - rank, group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
        print(f"step {step}: the other rank's loss is {theirs.item():.3f}")

dist.destroy_process_group()
