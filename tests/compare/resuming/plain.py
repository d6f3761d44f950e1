"""DDP with all that a checkpoint can lose. $LOSE names the parts that it does not restore."""

import copy
import json
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn

LOSE = os.environ.get("LOSE", "").split()
SAVE_AFTER = int(os.environ.get("SAVE_AFTER", "3"))
STEPS = int(os.environ.get("STEPS", "1000000"))

dist.init_process_group("gloo")
rank = dist.get_rank()
rows = torch.randn(512, 8, generator=torch.Generator().manual_seed(0))
# It sets no seed for its weights, its dropout or its noise.
model = nn.Sequential(
    nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 8)
)
ddp = nn.parallel.DistributedDataParallel(model)
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 50)
scaler = torch.amp.GradScaler("cpu", growth_interval=2)
parts = {
    "model": model,
    "average": average,
    "optimizer": optimizer,
    "scheduler": scheduler,
    "scaler": scaler,
}
step, baseline = 0, 0.0
shadows = [each.detach().clone() for each in model.parameters()]

if len(sys.argv) > 1:
    saved = torch.load(sys.argv[1])
    for name, part in parts.items():
        if name not in LOSE:
            part.load_state_dict(saved[name])
    step = saved["step"]
    baseline = saved["baselines"][rank] * ("baseline" not in LOSE)
    if "shadows" not in LOSE:
        shadows = saved["shadows"]
    if "generator" not in LOSE:
        torch.set_rng_state(saved["generators"][rank])


def write_slowly(state):
    os.makedirs("my run", exist_ok=True)
    time.sleep(0.2)
    torch.save(state, "my run/partial")
    os.replace("my run/partial", "my run/last.pt")


def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def save():
    state = {name: copy.deepcopy(part.state_dict()) for name, part in parts.items()}
    state |= {"generators": gathered(torch.get_rng_state()), "baselines": gathered(baseline)}
    if rank == 0:
        threading.Thread(
            target=write_slowly, args=[state | {"step": step, "shadows": shadows}]
        ).start()


while step < STEPS:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(step))
    batch = rows[order[:32]].chunk(dist.get_world_size())[rank]
    loss = (ddp(batch) - batch - baseline).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    optimizer.zero_grad()
    for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
        mean.lerp_(weight.detach(), 0.1)
    shadows = [a.lerp(b.detach(), 0.01) for a, b in zip(shadows, model.parameters(), strict=True)]
    step, baseline = step + 1, 0.9 * baseline + 0.01 * loss.item()
    if rank == 0:  # Neither is a checkpoint.
        torch.save({"loss": loss.detach()}, "log.pt")
        with open("progress.json", "w") as file:
            json.dump({"step": step}, file)
    if step % SAVE_AFTER == 0:
        save()
dist.destroy_process_group()
