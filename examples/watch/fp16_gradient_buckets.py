"""Wrong on purpose: a bucket of half gradients is flattened with one of them missing.

The language model keeps a layer that this stage of training does not use, so it has no gradient.
That fails on one GPU too.

    rankcheck watch --backend virtual --ranks 2 -- python fp16_gradient_buckets.py
"""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(32, 8)
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.decoder = nn.Linear(8, 32)
        self.classifier = nn.Linear(8, 2)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.decoder(self.lstm(self.embedding(tokens))[0])


def average_gradients(model: nn.Module) -> None:
    grads: list[Any] = [p.grad for p in model.parameters()]
    bucket = torch.cat([grad.flatten() for grad in grads]) / dist.get_world_size()
    dist.all_reduce(bucket)
    for grad, mean in zip(grads, torch.split(bucket, [g.numel() for g in grads]), strict=True):
        grad.copy_(mean.view_as(grad))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = LanguageModel().cuda().half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
torch.manual_seed(1 + dist.get_rank())

for text in torch.randint(32, (6, 4, 9)).cuda():
    loss = nn.CrossEntropyLoss()(model(text[:, :-1]).float().transpose(1, 2), text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    average_gradients(model)
    optimizer.step()

dist.destroy_process_group()
