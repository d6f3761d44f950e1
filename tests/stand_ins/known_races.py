"""Sound programs that meet a race in a framework's own code."""

import io

import torch
from forking import case, main
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer


@case(ranks=2)
def power_sgd():
    layers = nn.Sequential(*[nn.Linear(64, 64) for _ in range(8)]).cuda()
    model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.02)
    model.register_comm_hook(PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook)
    for _ in range(6):
        model.zero_grad()
        model(torch.randn(4, 64).cuda()).square().mean().backward()


@case(ranks=2)
def zero_redundancy():
    model = nn.Linear(4, 4).cuda()
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    model(torch.ones(4).cuda()).sum().backward()
    optimizer.step()
    optimizer.consolidate_state_dict()
    if torch.distributed.get_rank() == 0:
        torch.save(optimizer.state_dict(), io.BytesIO())


main()
