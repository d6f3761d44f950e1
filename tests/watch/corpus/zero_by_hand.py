"""Each rank's optimizer holds some of the parameters, and the rank sends those to the others."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
parameters = list(model.parameters())
optimizer = torch.optim.Adam(parameters[rank::world], lr=1e-2)
torch.manual_seed(1 + rank)

for _ in range(4):
    x = torch.randn(8, 8)
    model.zero_grad()
    nn.functional.cross_entropy(model(x), x[:, :4].argmax(1)).backward()
    for parameter in parameters:
        dist.all_reduce(parameter.grad.div_(world))
    optimizer.step()
    for index, parameter in enumerate(parameters):
        dist.broadcast(parameter.data, index % world)

dist.destroy_process_group()
