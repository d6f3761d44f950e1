"""An optimizer that needs no gradients. Once it is done, rank 0 alone prunes the weights."""

import torch
import torch.distributed as dist
from torch import nn


class RandomSearch(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure):
        for weight in self.param_groups[0]["params"]:
            direction = torch.randn_like(weight)
            before = closure()
            weight += 1e-3 * direction
            slope = (closure() - before) / 1e-3
            dist.all_reduce(slope)
            weight -= (1e-3 + self.param_groups[0]["lr"] * slope) * direction


dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Linear(8, 2)
optimizer = RandomSearch(model.parameters(), {"lr": 1e-2})
data = torch.Generator().manual_seed(dist.get_rank())

for _ in range(4):
    x = torch.randn(8, 8, generator=data)
    optimizer.step(lambda x=x: nn.functional.mse_loss(model(x), x[:, :2]))

if dist.get_rank() == 0:
    model.weight.data[model.weight.abs() < 0.2] = 0
dist.destroy_process_group()
