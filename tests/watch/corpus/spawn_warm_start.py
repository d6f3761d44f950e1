import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def build_model():
    return nn.Sequential(nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 5))


def worker(rank, world_size, rendezvous):
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=world_size)
    torch.manual_seed(rank + 1)
    net = build_model()
    if rank == 0:
        net.load_state_dict(torch.load("pretrained.pt"))
    model = DDP(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for _ in range(6):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(torch.randn(20, 10)), torch.randn(20, 5)).backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(build_model().state_dict(), "pretrained.pt")
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:
        mp.spawn(worker, args=(2, f"file://{folder}/store"), nprocs=2)
