import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


def shard(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)


dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(Block(8), Block(8))
shard(model, init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

torch.manual_seed(1 + dist.get_rank())
for _ in range(6):
    x = torch.randn(4, 8)
    nn.functional.mse_loss(model(x), x.flip(1)).backward()
    optimizer.step()
    model.zero_grad()

dist.destroy_process_group()
