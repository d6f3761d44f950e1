# ranks 2, exit 0: NCCL lets a rank send to itself within a batch.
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

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    mine, losses = loss.detach().reshape(1), torch.empty(2, 1, device="cuda")
    sends = [dist.P2POp(dist.isend, mine, peer) for peer in range(2)]
    receives = [dist.P2POp(dist.irecv, losses[peer], peer) for peer in range(2)]
    for work in dist.batch_isend_irecv(sends + receives):
        work.wait()
    assert torch.equal(losses[rank], mine)

dist.destroy_process_group()
