import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

LOG_EVERY = 3


def reduce_mean(tensor):
    tensor = tensor.detach().clone()
    dist.all_reduce(tensor)
    return tensor / dist.get_world_size()


def train(rank):
    torch.manual_seed(rank)
    model = DDP(nn.Sequential(nn.Linear(5, 20), nn.ELU(), nn.Linear(20, 2)))
    optimizer = torch.optim.NAdam(model.parameters())
    for step in range(1, 10):
        x = torch.randn(16, 5)
        loss = (model(x) - x[:, :2].sin()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % LOG_EVERY == 0:
            mean_loss = reduce_mean(loss)
            if rank == 0:
                print(f"step {step}: {mean_loss:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(dist.get_rank())
    dist.destroy_process_group()
