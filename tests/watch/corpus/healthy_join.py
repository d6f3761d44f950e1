"""The ranks have unequal numbers of batches, which DDP's join() allows."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    batches = torch.randn(4 + 2 * rank, 8, 6)
    model = DDP(nn.Linear(6, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    with model.join():
        for x in batches:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x[:, :1]).backward()
            optimizer.step()

    counts = [None] * dist.get_world_size()
    dist.all_gather_object(counts, {"batches": list(range(len(batches)))})
    if rank == 0:
        print(counts)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
