"""A small residual image classifier with plain BatchNorm under DDP."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH_PER_GPU, STEPS = 8, 8


class ResNet(nn.Module):
    def __init__(self, width=12):
        super().__init__()

        def unit(i, o):
            return nn.Sequential(nn.Conv2d(i, o, 3, padding=1, bias=False), nn.BatchNorm2d(o))

        self.stem, self.first, self.second = unit(3, width), unit(width, width), unit(width, width)
        self.fc = nn.Linear(width, 4)

    def forward(self, x):
        x = F.relu(self.stem(x))
        x = F.relu(x + self.second(F.relu(self.first(x))))
        return self.fc(x.mean((2, 3)))


def pictures(n, seed):
    g = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (n,), generator=g)
    tint = F.one_hot(labels, 4)[:, :3, None, None]
    return TensorDataset(torch.randn(n, 3, 8, 8, generator=g) + tint, labels)


cuda = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(ResNet().to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
train, val = pictures(128, 0), pictures(32, 1)
loader = DataLoader(train, BATCH_PER_GPU, sampler=DistributedSampler(train))

for step, (images, labels) in zip(range(STEPS), loader, strict=False):
    images, labels = images.to(device), labels.to(device)
    if torch.rand(()) < 0.5:
        images = images.flip(3)
    loss = F.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step {step} loss {loss.item():.4f}")

model.eval()
correct = torch.zeros((), device=device)
with torch.no_grad():
    for images, labels in DataLoader(
        val, BATCH_PER_GPU, sampler=DistributedSampler(val, shuffle=False)
    ):
        correct += model(images.to(device)).argmax(1).eq(labels.to(device)).sum()
dist.all_reduce(correct)
if dist.get_rank() == 0:
    print(f"val accuracy {correct.item() / len(val):.3f}")
dist.destroy_process_group()
