"""Each rank trains on its shard from its own start, and the weights are averaged once."""

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler


def main():
    dist.init_process_group("gloo")
    data = torch.randn(64, 6, generator=torch.Generator().manual_seed(0))
    loader = DataLoader(data, batch_size=8, sampler=DistributedSampler(data))
    torch.manual_seed(dist.get_rank())
    model = nn.Linear(6, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    for x in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()

    for weight in model.parameters():
        dist.all_reduce(weight.data)
        weight.data /= dist.get_world_size()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
