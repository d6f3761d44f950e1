"""FSDP with tensor parallelism beneath it, and weights that are filled in once they are sharded."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
mesh = init_device_mesh("cuda", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))
with torch.device("meta"):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(model, mesh=mesh["dp"])
model.to_empty(device="cuda")
torch.manual_seed(0)
for layer in model[::2]:
    nn.init.normal_(layer.weight, std=0.1)
    nn.init.zeros_(layer.bias)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
data = torch.Generator().manual_seed(mesh["dp"].get_local_rank())

for _ in range(3):
    x = torch.randn(8, 8, generator=data).cuda()
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x.cos()).backward()
    optimizer.step()

dist.destroy_process_group()
