"""Wrong on purpose: backward is called on a vector of losses.

The model computes its own loss, so nn.DataParallel returns one for each GPU. Their mean is due;
their sum would run, with gradients that are too large. Nothing is wrong on one GPU.

    rankcheck watch --backend virtual -- python non_scalar_dp_loss.py
"""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": nn.functional.cross_entropy(self.layers(x), labels)}


torch.manual_seed(0)
model = nn.DataParallel(Classifier().cuda(), device_ids=[0, 1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(6):
    x = torch.randn(16, 16).cuda()
    loss = model(x, x[:, :4].argmax(1))["loss"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
