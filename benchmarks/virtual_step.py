"""Times a training step on a virtual GPU against the same step on the CPU, in one process.

    rankcheck exec --gpus 1 -- python benchmarks/virtual_step.py

The two take turns, on one thread, and each figure is a median.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

ROUNDS = 9
BATCH, TOKENS, LAYERS = 4, 64, 2


def make_step(width: int, device: str) -> Callable[[], float]:
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, LAYERS).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(BATCH, TOKENS, width, device=device)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    return step


def main() -> None:
    torch.set_num_threads(1)
    for width in (64, 256, 512):
        steps = [make_step(width, device) for device in ("cpu", "cuda")]
        rounds = [[step() for step in steps] for _ in range(ROUNDS)]
        host, virtual = map(statistics.median, zip(*rounds, strict=True))
        print(f"width {width}: {1000 * host:.0f} ms on the CPU, ratio {virtual / host:.2f}")


if __name__ == "__main__":
    main()
