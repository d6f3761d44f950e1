"""A masked autoencoder whose learning rate follows the linear scaling rule."""

import argparse
import math
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--batch_size", type=int, default=8, help="per GPU")
parser.add_argument("--blr", type=float, default=0.4, help="the rate for a total batch of 64")
parser.add_argument("--steps", type=int, default=8)
args = parser.parse_args()


class Autoencoder(nn.Module):
    def __init__(self, patches=6, size=8, width=48):
        super().__init__()
        self.mask_token = nn.Parameter(torch.zeros(size))
        self.net = nn.Sequential(
            nn.Flatten(),
            nn.Linear(patches * size, width),
            nn.GELU(),
            nn.Linear(width, patches * size),
        )

    def forward(self, patches, hidden):
        guess = self.net(torch.where(hidden[..., None], self.mask_token, patches)).view_as(patches)
        return ((guess - patches).square().mean(-1) * hidden).sum() / hidden.sum()


cuda = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()
signals = torch.randn(128, 6, 8, generator=torch.Generator().manual_seed(0)).cumsum(1) / 2
loader = DataLoader(
    signals, batch_size=args.batch_size, sampler=DistributedSampler(signals), drop_last=True
)

torch.manual_seed(10 + rank)
model = nn.parallel.DistributedDataParallel(Autoencoder().to(device))
lr = args.blr * args.batch_size * world / 64
optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
if rank == 0:
    print(f"total batch {args.batch_size * world}, peak rate {lr:.3f}")

for step, patches in zip(range(args.steps), loader, strict=False):
    for group in optimizer.param_groups:
        group["lr"] = lr * min((step + 1) / 2, 0.5 + 0.5 * math.cos(math.pi * step / args.steps))
    patches = patches.to(device)
    hidden = torch.rand(patches.shape[:2], device=device).argsort(1) < 3
    loss = model(patches, hidden)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    mean = loss.detach() / world
    dist.all_reduce(mean)
    if rank == 0:
        print(f"step {step} loss {mean.item():.4f}")
dist.destroy_process_group()
