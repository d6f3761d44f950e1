# ranks 2, exit 0: CUDA's generator fills each rank's shard of a DTensor with its own random values.
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
with torch.device("meta"):
    model = nn.Linear(16, 4)
fully_shard(model)
model.to_empty(device="cuda")
nn.init.normal_(model.weight, std=0.02)
nn.init.zeros_(model.bias)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.Generator().manual_seed(rank)

for _ in range(3):
    x = torch.randn(8, 16, generator=data).cuda()
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
