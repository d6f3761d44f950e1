"""An MLP classifier cut into one pipeline stage per rank, with a GPipe schedule."""

import itertools
import os
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.utils.data import DataLoader, TensorDataset

VARIANT = os.environ.get("VARIANT", "good")
BATCH, MICROBATCHES, MAX_NORM = 32, 4, 0.25


def build_layers():
    sizes = [20, 48, 48, 48, 5]
    layers = []
    for i, (a, b) in enumerate(itertools.pairwise(sizes)):
        last = i == len(sizes) - 2
        block = (
            nn.Linear(a, b) if last else nn.Sequential(nn.Linear(a, b), nn.LayerNorm(b), nn.GELU())
        )
        layers.append((f"layer{i}", block))
    return layers


def clip(parameters):
    norm = nn.utils.get_total_norm([p.grad for p in parameters])
    if VARIANT == "good":
        norm = norm**2
        dist.all_reduce(norm)
        norm = norm.sqrt()
    nn.utils.clip_grads_with_norm_(parameters, MAX_NORM, norm)


def main():
    rank, stages = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl")
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")

    torch.manual_seed(4)
    features = torch.randn(8 * BATCH, 20)
    loader = DataLoader(TensorDataset(features, features[:, :5].argmax(1)), batch_size=BATCH)
    layers = build_layers()
    count = len(layers) // stages
    module = nn.Sequential(OrderedDict(layers[rank * count : (rank + 1) * count])).to(device)

    stage = PipelineStage(module, rank, stages, device)
    schedule = ScheduleGPipe(stage, MICROBATCHES, loss_fn=nn.CrossEntropyLoss())
    optimizer = torch.optim.SGD(module.parameters(), lr=0.2, momentum=0.9)

    for step, (x, y) in enumerate(loader):
        optimizer.zero_grad()
        losses = []
        inputs = (x.to(device),) if stage.is_first else ()
        if stage.is_last:
            schedule.step(*inputs, target=y.to(device), losses=losses)
        else:
            schedule.step(*inputs)
        clip(list(module.parameters()))
        optimizer.step()
        if stage.is_last:
            print(f"step {step} loss {torch.stack(losses).mean().item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
