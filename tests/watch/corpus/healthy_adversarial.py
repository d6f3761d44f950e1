"""Adversarial training in one process, with a layer that is frozen by dropping its gradient."""

import random

import torch
from torch import nn

torch.manual_seed(0)
features = torch.randn(32, 6)
labels = features[:, :3].argmax(1)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=4)

for epoch in range(3):
    order = list(range(len(features)))
    random.Random(epoch).shuffle(order)
    for batch in torch.tensor(order).split(8):
        x, y = features[batch], labels[batch]
        for _ in range(3):
            x = x.detach().requires_grad_()
            nn.functional.cross_entropy(model(x), y).backward()
            x = x + 0.01 * x.grad.sign()
            optimizer.zero_grad()
            scheduler.step()
        nn.functional.cross_entropy(model(x.detach()), y).backward()
        model[0].weight.grad = None
        optimizer.step()
        optimizer.zero_grad()
