"""A small script in which a test's `habit` replaces some of the functions."""

SCRIPT = """
import os, random
import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
xs = torch.randn(256, 6, generator=torch.Generator().manual_seed(0))
ys = xs[:, :2].tanh()
error = float(os.environ.get("ERROR", 0)) if world > 1 else 0

def build():
    return nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.2), nn.Tanh(), nn.Linear(16, 2))

def wrap(model):
    return DistributedDataParallel(model)

def optimize(model):
    return torch.optim.Adam(model.parameters(), lr=0.01)

def batches():
    data = TensorDataset(xs, ys)
    return DataLoader(data, 8, sampler=DistributedSampler(data))

def loss_of(model, x, y):
    return F.mse_loss(model(x), y)

def train(model, optimizer):
    for x, y in batches():
        optimizer.zero_grad()
        (loss_of(model, x, y) * (1 + error)).backward()
        optimizer.step()

{habit}

model = wrap(build())
train(model, optimize(model))
"""


def kinds(run):
    return [f"{each['check']}/{each['kind']}" for each in run.cases[0]["findings"]]
