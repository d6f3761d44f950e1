import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler


class AutoEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(20, 6), nn.GELU())
        self.decoder = nn.Linear(6, 20)

    def forward(self, x):
        return self.decoder(self.encoder(x))

    def reconstruction_loss(self, x):
        return F.mse_loss(self(x), x)


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    data = torch.randn(64, 4) @ torch.randn(4, 20)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=8, sampler=sampler)
    model = DDP(AutoEncoder())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            loss = F.mse_loss(model(batch), batch)
            loss.backward()
            optimizer.step()
        print(f"[rank {dist.get_rank()}] epoch {epoch} loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
