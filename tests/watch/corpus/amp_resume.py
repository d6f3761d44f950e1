"""Mixed-precision training that picks up the loss scale of an earlier run."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.manual_seed(rank)

model = DDP(nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
scaler = torch.amp.GradScaler("cuda", init_scale=1024.0)

if rank == 0 and not os.path.exists("scaler.pt"):
    torch.save(torch.amp.GradScaler("cuda", init_scale=256.0).state_dict(), "scaler.pt")
dist.barrier()
scaler.load_state_dict(torch.load("scaler.pt"))

for step in range(8):
    x = torch.randn(16, 12).cuda()
    with torch.autocast("cuda", dtype=torch.float16):
        loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if rank == 0:
        print(f"{step} loss={loss.item():.3f} scale={scaler.get_scale()}")

dist.destroy_process_group()
