"""It draws its indices without a loader, and goes on from each epoch's checkpoint."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DistributedSampler


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(6, 6) for _ in range(2)])
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x).relu()
        return self.head(x)


dist.init_process_group("gloo")
torch.manual_seed(0)
features = torch.randn(64, 6)
labels = features[:, :3].argmax(1)
sampler = DistributedSampler(features)
model = DDP(Net())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for epoch in range(3):
    sampler.set_epoch(epoch)
    for batch in torch.tensor(list(sampler)).split(8):
        logits = model(features[batch])
        loss = nn.functional.cross_entropy(logits, labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "last.pt")
    dist.barrier()
    model.load_state_dict(torch.load("last.pt"))
    dist.barrier()

dist.destroy_process_group()
