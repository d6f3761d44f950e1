import logging
import os

import torch
import torch.distributed as dist
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

log = logging.getLogger("train")


def train_one_epoch(model, loader, criterion, optimizer):
    model.train()
    for inputs, labels in loader:
        optimizer.zero_grad()
        criterion(model(inputs), labels).backward()
        optimizer.step()


def main():
    logging.basicConfig(level=logging.INFO)
    dist.init_process_group("gloo")
    is_master = int(os.environ["RANK"]) == 0
    torch.manual_seed(42)
    features = torch.randn(48, 10)
    dataset = TensorDataset(features, features[:, :3].argmax(1))
    loader = DataLoader(dataset, batch_size=8, sampler=DistributedSampler(dataset))
    model = DDP(nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 3)))
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)

    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        train_one_epoch(model, loader, nn.CrossEntropyLoss(), optimizer)
        if is_master:
            log.info("epoch %d done at lr %g", epoch, scheduler.get_last_lr()[0])
        scheduler.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
