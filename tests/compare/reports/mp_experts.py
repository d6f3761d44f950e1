"""A top-1 mixture of experts. Each rank has its share of the batch and of the experts."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_to_all_single

VARIANT = os.environ.get("VARIANT", "good")
EXPERTS, DIM, HIDDEN, BATCH = 4, 16, 32, 64


def exchange(rows, send, receive):
    return all_to_all_single(rows.new_empty(sum(receive), rows.size(1)), rows, receive, send)


class MoE(nn.Module):
    def __init__(self, rank, world):
        super().__init__()
        self.world, self.local = world, EXPERTS // world
        self.stem = nn.Linear(12, DIM)
        self.router = nn.Linear(DIM, EXPERTS, bias=False)
        self.head = nn.Linear(DIM, 4)
        self.expert_in = nn.Parameter(
            (torch.randn(EXPERTS, DIM, HIDDEN) / DIM**0.5).chunk(world)[rank].clone()
        )
        self.expert_out = nn.Parameter(
            (torch.randn(EXPERTS, HIDDEN, DIM) / HIDDEN**0.5).chunk(world)[rank].clone()
        )

    def forward(self, x):
        x = self.stem(x)
        gate, choice = self.router(x).softmax(-1).max(-1)
        order = choice.argsort(stable=True)
        counts = F.one_hot(choice, EXPERTS).sum(0)
        arriving = torch.empty_like(counts)
        dist.all_to_all_single(arriving, counts)
        send = counts.view(self.world, -1).sum(1).tolist()
        receive = arriving.view(self.world, -1).sum(1).tolist()

        pieces = exchange(x[order], send, receive).split(arriving.tolist())
        done = [
            F.gelu(p @ self.expert_in[i % self.local]) @ self.expert_out[i % self.local]
            for i, p in enumerate(pieces)
        ]
        mixed = exchange(torch.cat(done), receive, send)[order.argsort()]
        return self.head(x + gate[:, None] * mixed)


def reduce_gradients(model, world):
    for name, p in model.named_parameters():
        if not name.startswith("expert_"):
            dist.all_reduce(p.grad)
            p.grad /= world
        elif VARIANT == "good":
            p.grad /= world


def main():
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = "cuda" if has_gpu else "cpu"
    dist.init_process_group("nccl" if has_gpu else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(6)
    model = MoE(rank, world).to(device)
    points = torch.randn(8, BATCH, 12)
    classes = 2 * (points[..., 0] > 0) + (points[..., 1] * points[..., 2] > 0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

    for step in range(len(points)):
        x, y = (
            points[step].chunk(world)[rank].to(device),
            classes[step].chunk(world)[rank].to(device),
        )
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        reduce_gradients(model, world)
        optimizer.step()
        print(f"rank {rank} step {step} loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
