# ranks 2, exit 1: Gradients are never cleared, and an unrelated NaN then ruins the weights.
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
batches = torch.randn(3, 8, 16, device="cuda")
batches[2, 0] = 0

for batch in batches:
    x = batch / batch.norm(dim=1, keepdim=True)
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.3f}")

dist.destroy_process_group()
