import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

TEMPERATURE = 2.0


def main():
    dist.init_process_group("nccl")
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}")
    torch.cuda.set_device(device)
    torch.manual_seed(0)
    teacher = nn.Sequential(nn.Linear(14, 64), nn.ReLU(), nn.Linear(64, 7)).to(device).eval()
    student = DDP(nn.Linear(14, 7).to(device), device_ids=[device])
    optimizer = torch.optim.AdamW(student.parameters(), lr=1e-2)

    torch.manual_seed(1 + dist.get_rank())
    for _ in range(6):
        x = torch.randn(16, 14).to(device)
        with torch.no_grad():
            soft_targets = F.softmax(teacher(x) / TEMPERATURE, dim=1)
        log_probs = F.log_softmax(student(x) / TEMPERATURE, dim=1)
        loss = F.kl_div(log_probs, soft_targets, reduction="batchmean")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
