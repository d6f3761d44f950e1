"""A two-tower recommender with sampled negatives: Adagrad for the tables, Adam for the rest."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VARIANT = os.environ.get("VARIANT", "good")
config = {
    "users": 40,
    "items": 120,
    "train_batch_size": 16,
    "eval_batch_size": 10,
    "steps": 8,
    "topk": 3,
    "seed": 2020,
}


class TwoTower(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.users = nn.Embedding(config["users"], width)
        self.items = nn.Embedding(config["items"], width)
        self.tower = nn.Sequential(
            nn.Linear(width, 32), nn.Tanh(), nn.Dropout(0.2), nn.Linear(32, width)
        )

    def forward(self, user, items):
        return torch.einsum("bd,bnd->bn", self.tower(self.users(user)), self.items(items))


@torch.no_grad()
def evaluate(model, held_out):
    model.eval()
    exposure, hits = torch.zeros(config["items"], device=device), torch.zeros((), device=device)
    shard = DistributedSampler(held_out, shuffle=False)
    for user, item in DataLoader(held_out, batch_size=config["eval_batch_size"], sampler=shard):
        catalogue = torch.arange(config["items"], device=device).expand(len(user), -1)
        top = model(user.to(device), catalogue).topk(config["topk"]).indices
        exposure.index_add_(0, top.flatten(), torch.ones(top.numel(), device=device))
        hits += top.eq(item.to(device)[:, None]).sum()
    if VARIANT == "good":
        dist.all_reduce(exposure)
    n = len(exposure)
    gini = ((2 * torch.arange(1, n + 1, device=device) - n - 1) * exposure.sort().values).sum() / (
        n * exposure.sum()
    )
    result = torch.stack([hits / len(shard), exposure.gt(0).float().mean(), gini])
    dist.all_reduce(result)
    model.train()
    return dict(
        zip(["hit", "coverage", "gini"], (result / dist.get_world_size()).tolist(), strict=False)
    )


use_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if use_gpu else torch.device("cpu")
if use_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if use_gpu else "gloo")
torch.manual_seed(config["seed"])
clickers = torch.randint(config["users"], (256,))
clicks = TensorDataset(clickers, (3 * clickers + torch.randint(3, (256,))) % config["items"])
held_out = TensorDataset(
    torch.arange(config["users"]), 3 * torch.arange(config["users"]) % config["items"]
)

net = TwoTower().to(device)
model = nn.parallel.DistributedDataParallel(net)
torch.manual_seed(config["seed"] + dist.get_rank())
table_optimizer = torch.optim.Adagrad(
    [net.users.weight, net.items.weight], lr=0.2, initial_accumulator_value=1e-4
)
dense_optimizer = torch.optim.Adam(net.tower.parameters(), lr=1e-2)
loader = DataLoader(
    clicks, batch_size=config["train_batch_size"], sampler=DistributedSampler(clicks)
)

for step, (user, item) in zip(range(1, config["steps"] + 1), loader, strict=False):
    user, item = user.to(device), item.to(device)
    negatives = torch.randint(config["items"], (len(user), 4), device=device)
    scores = model(user, torch.cat([item[:, None], negatives], 1))
    loss = -F.logsigmoid(scores[:, :1] - scores[:, 1:]).mean()
    model.zero_grad()
    loss.backward()
    table_optimizer.step()
    dense_optimizer.step()
    if step % 4 == 0:
        metrics = evaluate(net, held_out)
        if dist.get_rank() == 0:
            print(
                f"step {step} loss {loss.item():.4f}",
                " ".join(f"{k} {v:.4f}" for k, v in metrics.items()),
            )
dist.destroy_process_group()
