"""Sparse embeddings and dense layers, each with an optimizer and a schedule of its own."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    net = nn.Sequential(nn.EmbeddingBag(100, 8, sparse=True), nn.Linear(8, 8), nn.Linear(8, 1))
    model = DDP(net)
    sparse = torch.optim.SparseAdam(net[0].parameters(), lr=1e-2)
    dense = torch.optim.Adam(net[1].parameters(), lr=1e-3)
    head = torch.optim.SGD(net[2].parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(dense, T_max=8)

    for step in range(8):
        ids = torch.randint(100, (6, 4))
        nn.functional.mse_loss(model(ids), (ids[:, :1] % 2).float()).backward()
        for optimizer in (sparse, dense):
            optimizer.step()
            optimizer.zero_grad()
        if step % 2 == 1:  # The head sees twice the batch.
            head.step()
            head.zero_grad()
        scheduler.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
