"""Trains a classifier, then counts the classes that it predicts across all ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

NUM_CLASSES = 6


def label_histogram(labels):
    counts = torch.bincount(labels, minlength=NUM_CLASSES)
    dist.all_reduce(counts)
    return counts


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(NUM_CLASSES, NUM_CLASSES))
optimizer = torch.optim.SGD(model.parameters(), lr=2.0)

for _ in range(10):
    labels = torch.randint(NUM_CLASSES, (32,))
    x = nn.functional.one_hot(labels, NUM_CLASSES) + 0.05 * torch.randn(32, NUM_CLASSES)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()

test_shard = torch.eye(NUM_CLASSES).chunk(dist.get_world_size())[rank]
with torch.no_grad():
    histogram = label_histogram(model(test_shard).argmax(1))
if rank == 0:
    print("predicted classes:", histogram.tolist())
dist.destroy_process_group()
