"""Adversarial training, with an optimizer of its own for the perturbation."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))
model = nn.parallel.DistributedDataParallel(net)
opt = torch.optim.SGD(model.parameters(), 0.05)
for x in torch.randn(6, 8, 6):
    y = (x[:, 0] > 0).long()
    delta = torch.zeros_like(x, requires_grad=True)
    attack = torch.optim.SGD([delta], 0.1, maximize=True)
    for _ in range(2):
        attack.zero_grad()
        nn.functional.cross_entropy(net(x + delta), y).backward(inputs=[delta])
        attack.step()
    opt.zero_grad()
    nn.functional.cross_entropy(model(x + delta.detach()), y).backward()
    opt.step()
dist.destroy_process_group()
