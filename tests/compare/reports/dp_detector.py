# A one-stage detector on a 4x4 grid: objectness for every cell, a box for the occupied ones.
import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel as DDP

VARIANT = os.environ.get("VARIANT", "good")
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device, backend = "cuda", "nccl"
else:
    device, backend = "cpu", "gloo"
dist.init_process_group(backend)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.GroupNorm(4, 16),
            nn.SiLU(),
            nn.Conv2d(16, 16, 3, 2, 1),
            nn.GroupNorm(4, 16),
            nn.SiLU(),
        )
        self.objectness = nn.Conv2d(16, 1, 1)
        self.box = nn.Conv2d(16, 4, 1)

    def forward(self, images):
        features = self.body(images)
        return self.objectness(features).squeeze(1), self.box(features).permute(
            0, 2, 3, 1
        ).sigmoid()


def get_batch(step, size=16):
    g = torch.Generator().manual_seed(100 + step)
    images = torch.randn(size, 3, 16, 16, generator=g)
    cells = F.avg_pool2d(images, 4)
    occupied = cells[:, 0] > 0.15
    boxes = torch.sigmoid(4 * torch.cat([cells, -cells[:, :1]], 1)).permute(0, 2, 3, 1)
    return [t.chunk(world_size)[rank].to(device) for t in (images, occupied, boxes)]


def criterion(scores, predicted, occupied, boxes):
    objects = occupied.sum().float()
    dist.all_reduce(objects)
    objects = (objects / world_size if VARIANT == "good" else objects).clamp(min=1)
    loss_obj = F.binary_cross_entropy_with_logits(scores, occupied.float())
    loss_box = (
        F.smooth_l1_loss(predicted[occupied], boxes[occupied], reduction="sum", beta=0.1) / objects
    )
    return {"obj": loss_obj, "box": loss_box}


torch.manual_seed(7)
model = DDP(Detector().to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=1e-4)

for step in range(8):
    images, occupied, boxes = get_batch(step)
    losses = criterion(*model(images), occupied, boxes)
    loss = losses["obj"] + 2.0 * losses["box"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    shown = torch.stack([loss, losses["obj"], losses["box"]]).detach()
    dist.all_reduce(shown)
    if rank == 0:
        print(f"step {step}: loss, objectness and box", (shown / world_size).tolist())

dist.destroy_process_group()
