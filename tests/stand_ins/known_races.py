"""Sound programs that meet a race in a framework's own code."""

import torch
from forking import case, main
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook


@case(ranks=2)
def power_sgd():
    layers = nn.Sequential(*[nn.Linear(64, 64) for _ in range(8)]).cuda()
    model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.02)
    model.register_comm_hook(PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook)
    for _ in range(6):
        model.zero_grad()
        model(torch.randn(4, 64).cuda()).square().mean().backward()


main()
