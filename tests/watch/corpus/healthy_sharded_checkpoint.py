"""FSDP2 on GPUs, with a distributed checkpoint and a log for each rank."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 15), nn.ReLU(), nn.Linear(15, 1)).cuda()
fully_shard(model[0])
fully_shard(model)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

torch.manual_seed(1 + rank)
os.makedirs("logs", exist_ok=True)
with open(f"logs/rank{rank}.txt", "w") as log:
    for step in range(6):
        x = torch.randn(4, 8).cuda()
        loss = nn.functional.mse_loss(model(x), x[:, :1])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(step, loss.item(), file=log)

model_state, optimizer_state = get_state_dict(model, optimizer)
dcp.save({"model": model_state, "optimizer": optimizer_state}, checkpoint_id="checkpoint")
torch.save(torch.get_rng_state(), f"checkpoint/rng_{rank}.pt")
dist.destroy_process_group()
