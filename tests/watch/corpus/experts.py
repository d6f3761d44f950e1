"""Each rank has one expert, and half of each rank's tokens go to it."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_to_all_single

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(8, 12)
        self.head = nn.Linear(12, 4)
        torch.manual_seed(1 + rank)
        self.expert = nn.Linear(12, 12)
        nn.init.zeros_(self.expert.bias)

    def forward(self, x):
        x = self.stem(x)
        routed = F.gelu(self.expert(all_to_all_single(torch.empty_like(x), x)))
        return self.head(x + all_to_all_single(torch.empty_like(routed), routed))


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.Generator().manual_seed(rank)

for _ in range(4):
    x = torch.randn(8, 8, generator=data)
    loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    for name, parameter in model.named_parameters():
        if not name.startswith("expert"):
            dist.all_reduce(parameter.grad)
        parameter.grad /= world
    optimizer.step()

dist.destroy_process_group()
