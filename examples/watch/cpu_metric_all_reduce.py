"""Wrong on purpose: a metric that was computed on the host is all-reduced there.

Gloo takes a host tensor, so the script passes a test on CPUs. NCCL refuses it.

    rankcheck watch --backend virtual --ranks 2 -- python cpu_metric_all_reduce.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn


@torch.no_grad()
def validate(model: nn.Module) -> float:
    x = torch.randn(32, 16)
    predictions = model(x.cuda()).argmax(1).cpu()
    accuracy = (predictions == x[:, :4].argmax(1)).float().mean()
    dist.all_reduce(accuracy)
    return float(accuracy) / dist.get_world_size()


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for epoch in range(2):
    for x in torch.randn(4, 8, 16).cuda():
        loss = nn.CrossEntropyLoss()(model(x), x[:, :4].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: accuracy {validate(model):.2f}")

dist.destroy_process_group()
