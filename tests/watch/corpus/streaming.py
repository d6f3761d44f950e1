from itertools import islice

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, IterableDataset


def read_records():
    rng = torch.Generator().manual_seed(2024)
    for _ in range(96):
        features = torch.randn(6, generator=rng)
        yield {"features": features, "clicked": (features[:1] > 0).float()}


class ClickStream(IterableDataset):
    def __iter__(self):
        return islice(read_records(), dist.get_rank(), None, dist.get_world_size())


def main():
    dist.init_process_group("gloo")
    model = DDP(nn.Sequential(nn.Linear(6, 12), nn.Dropout(0.1), nn.ReLU(), nn.Linear(12, 1)))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
    criterion = nn.BCEWithLogitsLoss()
    for batch in DataLoader(ClickStream(), batch_size=8):
        loss = criterion(model(batch["features"]), batch["clicked"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
