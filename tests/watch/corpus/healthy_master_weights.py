"""A bf16 model whose optimizer holds fp32 copies."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 1)).bfloat16()
)
master = [p.detach().float().requires_grad_() for p in model.parameters()]
opt = torch.optim.Adam(master, 1e-4)
for x in torch.randn(8, 16, 8).bfloat16():
    nn.functional.mse_loss(model(x).float(), x[:, :1].float()).backward()
    for m, p in zip(master, model.parameters(), strict=True):
        m.grad, p.grad = p.grad.float(), None
    opt.step()
    with torch.no_grad():
        for m, p in zip(master, model.parameters(), strict=True):
            p.copy_(m)
dist.destroy_process_group()
