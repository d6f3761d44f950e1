"""Regression with residual MLP blocks, split over the ranks by hand (tensor parallelism)."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

VARIANT = os.environ.get("VARIANT", "good")
RANK, TP = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Enter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.clone()
        dist.all_reduce(grad)
        return grad


class Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad


class Block(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        up, down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm = nn.LayerNorm(width)
        self.up_weight = nn.Parameter(up.weight.detach().chunk(TP, 0)[RANK].clone())
        self.up_bias = nn.Parameter(up.bias.detach().chunk(TP, 0)[RANK].clone())
        self.down_weight = nn.Parameter(down.weight.detach().chunk(TP, 1)[RANK].clone())
        self.down_bias = nn.Parameter(down.bias.detach().clone())

    def forward(self, x):
        h = F.gelu(F.linear(Enter.apply(self.norm(x)), self.up_weight, self.up_bias))
        if VARIANT == "good":
            return x + Leave.apply(F.linear(h, self.down_weight)) + self.down_bias
        return x + Leave.apply(F.linear(h, self.down_weight, self.down_bias / TP))


def main():
    cuda = torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if cuda else "gloo")
    device = torch.device("cuda" if cuda else "cpu")

    torch.manual_seed(0)
    inputs = torch.randn(8, 32, 10)
    targets = torch.tanh(inputs @ torch.randn(10, 3)) + 0.5
    model = nn.Sequential(nn.Linear(10, 24), Block(24, 64), Block(24, 64), nn.Linear(24, 3)).to(
        device
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    for step, (x, y) in enumerate(zip(inputs, targets, strict=False)):
        loss = F.mse_loss(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if RANK == 0:
            print(f"step {step}: mse {loss.item():.5f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
