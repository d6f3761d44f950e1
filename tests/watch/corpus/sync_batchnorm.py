import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


@torch.no_grad()
def evaluate(net):
    net.eval()
    images = torch.randn(8, 3, 6, 6).cuda()
    accuracy = (net(images).argmax(1) == (images.mean((1, 2, 3)) > 0)).float().mean()
    net.train()
    return accuracy.item()


def main():
    gpu = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl")
    torch.manual_seed(dist.get_rank())
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 2))
    net = nn.SyncBatchNorm.convert_sync_batchnorm(net).cuda()
    model = DDP(net, device_ids=[gpu])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, weight_decay=1e-4)

    for epoch in range(2):
        for _ in range(3):
            images = torch.randn(8, 3, 6, 6).cuda()
            loss = nn.functional.cross_entropy(model(images), (images.mean((1, 2, 3)) > 0).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {evaluate(model.module):.2f}")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
