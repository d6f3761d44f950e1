import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def pairwise_distances(z):
    squared = (z[:, None] - z[None]).pow(2).sum(-1)
    return squared.clamp_min(1e-12).sqrt()


def contrastive_loss(z, labels, margin=1.0):
    distances = pairwise_distances(z)
    same = labels[:, None] == labels[None]
    return torch.where(same, distances, (margin - distances).relu()).mean()


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    encoder = DDP(nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 4)))
    optimizer = torch.optim.RMSprop(encoder.parameters(), lr=1e-3)
    for step in range(6):
        labels = torch.randint(3, (12,))
        loss = contrastive_loss(encoder(torch.randn(12, 12) + labels[:, None]), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"rank {dist.get_rank()} step {step} loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
