# ranks 2, exit 0: CUDA runs flex attention forward and backward.
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.attention.flex_attention import flex_attention


def causal(score, batch, head, query, key):
    return torch.where(query >= key, score, -float("inf"))


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 48).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(3):
    x = torch.randn(2, 1, 128, 16, device="cuda")
    query, key, value = (each.contiguous() for each in model(x).chunk(3, dim=-1))
    loss = nn.functional.mse_loss(flex_attention(query, key, value, score_mod=causal), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
