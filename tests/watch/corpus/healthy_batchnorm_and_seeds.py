"""Each rank has its own seed, dropout masks, augmentation and BatchNorm statistics."""

import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
dataset = TensorDataset(torch.randn(45, 3, 6, 6), torch.randint(2, (45,)))
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=8, sampler=sampler)

torch.manual_seed(17 + dist.get_rank())
random.seed(17 + dist.get_rank())
layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()]
model = DDP(nn.Sequential(*layers, nn.Linear(64, 2)), broadcast_buffers=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True)

for epoch in range(3):
    sampler.set_epoch(epoch)
    for images, labels in loader:
        if random.random() < 0.5:
            images = images.flip(-1)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

dist.destroy_process_group()
