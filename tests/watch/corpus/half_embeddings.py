"""Matrix factorisation, in 16 bits to save memory."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Factorisation(nn.Module):
    def __init__(self, users, items, dim=8):
        super().__init__()
        self.users = nn.Embedding(users, dim)
        self.items = nn.Embedding(items, dim)

    def forward(self, user, item):
        return (self.users(user) * self.items(item)).sum(-1)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(dist.get_rank())
model = DDP(Factorisation(200, 100).to("cuda", torch.bfloat16))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(6):
    user, item = torch.randint(200, (32,)).cuda(), torch.randint(100, (32,)).cuda()
    rating = ((user + item) % 5).float()
    loss = nn.functional.mse_loss(model(user, item).float(), rating)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
