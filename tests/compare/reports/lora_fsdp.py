"""LoRA adapters added to a model that fully_shard has wrapped; the output head trains too."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, distribute_tensor

VARIANT = os.environ.get("VARIANT", "good")
MICRO_BATCH, ACCUMULATION, STEPS, WIDTH, LORA_RANK = 4, 2, 6, 32, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 64),
            nn.Linear(64, WIDTH),
        )
        self.adapter = None

    def forward(self, x):
        h = self.norm(x)
        extra = 0 if self.adapter is None else self.adapter(h)
        return x + self.down(F.gelu(self.up(h) + extra))


class Adapter(nn.Module):
    def __init__(self, mesh):
        super().__init__()

        def replicated(t):
            return nn.Parameter(distribute_tensor(t.to(mesh.device_type), mesh, [Replicate()]))

        self.a = replicated(torch.randn(LORA_RANK, WIDTH) / WIDTH**0.5)
        self.b = replicated(torch.zeros(64, LORA_RANK))
        self.drop = nn.Dropout(0.05)

    def forward(self, x):
        return 2.0 * F.linear(F.linear(self.drop(x), self.a.to_local()), self.b.to_local())


def get_batch(generator, device):
    latents = torch.randn(MICRO_BATCH, 5, 8, generator=generator).to(device)
    noise = torch.randn_like(latents)
    return {"noisy": 0.6 * latents.cumsum(1) + 0.8 * noise, "target": noise}


kind = "cuda" if torch.cuda.is_available() else "cpu"
if kind == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if kind == "cuda" else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh(kind, (world,))
torch.manual_seed(100 + rank)

model = nn.Sequential(nn.Linear(8, WIDTH), Block(), Block(), nn.Linear(WIDTH, 8)).to(kind)
model[:3].requires_grad_(False)
for block in model[1], model[2]:
    fully_shard(block, mesh=mesh)
fully_shard(model, mesh=mesh)
for block in model[1], model[2]:
    block.adapter = Adapter(mesh)
adapters = [p for name, p in model.named_parameters() if "adapter" in name]
optimizer = torch.optim.AdamW(
    [p for p in model.parameters() if p.requires_grad], lr=5e-3, weight_decay=0.0
)

stream = torch.Generator().manual_seed(9000 + rank)
for step in range(STEPS):
    running = torch.zeros((), device=kind)
    for _ in range(ACCUMULATION):
        batch = get_batch(stream, kind)
        loss = F.mse_loss(model(batch["noisy"]), batch["target"]) / ACCUMULATION
        loss.backward()
        running += loss.detach()
    if VARIANT == "good":
        with torch.no_grad():
            for p in adapters:
                dist.all_reduce(p.grad.to_local().div_(world))
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(running)
    if rank == 0:
        print(f"step {step} loss {running.item() / world:.4f}")
dist.destroy_process_group()
