# ranks 2, exit 1: CUDA cannot start again in a forked loader worker, so the first batch raises.
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader


def collate(rows):
    x = torch.stack(rows)
    return nn.functional.normalize(x.cuda()).cpu()


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows = list(torch.randn(24, 16))
loader = DataLoader(rows, 8, collate_fn=collate, num_workers=1, multiprocessing_context="fork")

for batch in loader:
    x = batch.cuda()
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
