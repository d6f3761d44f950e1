"""What the cases share. A function named `case_*` is a test; `poser_case_*` is for the poser."""

import torch
import torch._dynamo  # Every optimizer imports it, slowly: the server does so once for all.
import torch.nn.functional as F  # noqa: N812
from torch import nn

from rankcheck import virtual_gpus

KIND = virtual_gpus.device_type()


def gpu(index):
    return torch.device(KIND, index)


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))


def batch(seed, device="cpu"):
    x = torch.randn(16, 8, generator=torch.Generator().manual_seed(seed)).to(device)
    return x, x[:, :4].argmax(1)


def train(model, device, shards, optimizer=torch.optim.SGD, **options):
    """Five steps, each over the batches that `shards` names. Returns the weights."""
    step = optimizer(model.parameters(), lr=0.1, **options)
    for _ in range(5):
        step.zero_grad()
        for shard in shards:
            x, y = batch(shard, device)
            (F.cross_entropy(model(x), y) / len(shards)).backward()
        step.step()
    return list(model.parameters())


def assert_close(actual, expected, **tolerance):
    """Within torch's tolerance for the dtype, on whatever devices."""
    torch.testing.assert_close(actual, expected, check_device=False, **tolerance)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)
