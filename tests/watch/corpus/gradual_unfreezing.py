import torch
import torch.distributed as dist
from torch import nn

UNFREEZE_AT = 3

dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.ModuleDict({"body": nn.Linear(10, 10), "head": nn.Linear(10, 2)})
model["body"].requires_grad_(False)
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)
torch.manual_seed(1 + dist.get_rank())

for step in range(12):
    if step == UNFREEZE_AT:
        model["body"].requires_grad_(True)
        optimizer.add_param_group({"params": model["body"].parameters(), "lr": 1e-3})

    x = torch.randn(16, 10)
    logits = model["head"](torch.relu(model["body"](x)))
    loss = nn.functional.cross_entropy(logits, (x.sum(1) > 0).long())
    model.zero_grad()
    loss.backward()
    for p in model.parameters():
        if p.grad is not None:
            dist.all_reduce(p.grad)
            p.grad.div_(dist.get_world_size())
    optimizer.step()

print("final loss", loss.item())
dist.destroy_process_group()
