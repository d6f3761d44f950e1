import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

SHARD_SIZES = [24, 16, 24, 16, 16]


def load_shard(index):
    rng = torch.Generator().manual_seed(index)
    x = torch.randn(SHARD_SIZES[index], 9, generator=rng)
    return list(zip(x.split(8), x.mean(1, keepdim=True).split(8), strict=True))


def main():
    dist.init_process_group("gloo")
    shards = range(dist.get_rank(), len(SHARD_SIZES), dist.get_world_size())
    batches = [batch for index in shards for batch in load_shard(index)]
    steps = torch.tensor(len(batches))
    dist.all_reduce(steps, op=dist.ReduceOp.MIN)

    model = DDP(nn.Linear(9, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches[:steps]:
        optimizer.zero_grad()
        nn.functional.l1_loss(model(x), y).backward()
        optimizer.step()
    print(f"rank {dist.get_rank()} is done")


if __name__ == "__main__":
    main()
