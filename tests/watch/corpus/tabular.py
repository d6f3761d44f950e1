import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

config = {"epochs": 3, "batch_size": 10, "lr": 5e-3, "seed": 3}

dist.init_process_group("gloo")
torch.manual_seed(config["seed"])
table = torch.randn(100, 7)
train_set, val_set = random_split(TensorDataset(table, table[:, :1] * table[:, 1:2]), [80, 20])
train_sampler = DistributedSampler(train_set, shuffle=True)
train_loader = DataLoader(train_set, config["batch_size"], sampler=train_sampler)
val_loader = DataLoader(val_set, config["batch_size"])

model = DDP(nn.Sequential(nn.Linear(7, 32), nn.SiLU(), nn.Linear(32, 1)))
optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
mse = nn.MSELoss()

for epoch in range(config["epochs"]):
    train_sampler.set_epoch(epoch)
    model.train()
    for x, y in train_loader:
        optimizer.zero_grad()
        mse(model(x), y).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        val_loss = sum(mse(model(x), y).item() for x, y in val_loader) / len(val_loader)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: val {val_loss:.4f}")

dist.destroy_process_group()
