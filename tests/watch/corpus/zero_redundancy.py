import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP


def save(model, optimizer, path):
    optimizer.consolidate_state_dict(to=0)
    if dist.get_rank() == 0:
        torch.save({"model": model.module.state_dict(), "optim": optimizer.state_dict()}, path)
    dist.barrier()


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = DDP(nn.Sequential(*[nn.Linear(12, 12) for _ in range(4)]))
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-2)

    for step in range(1, 7):
        x = torch.randn(10, 12)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), -x).backward()
        optimizer.step()
        if step % 3 == 0:
            save(model, optimizer, f"step_{step}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
