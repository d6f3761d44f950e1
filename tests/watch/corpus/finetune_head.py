"""Fine-tunes a 100-class network on 4 classes."""

from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def pretrained():
    features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(features=features, fc=nn.Linear(8, 100)))


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    net = pretrained()
    net.fc = nn.Linear(net.fc.in_features, 4)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
    model = DDP(net)

    for step in range(8):
        images, labels = torch.randn(4, 3, 8, 8), torch.randint(4, (4,))
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
