"""A tiny waveform autoencoder with a vector-quantised bottleneck."""

import os

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F

VARIANT = os.environ.get("VARIANT", "good")


class Quantizer(nn.Module):
    def __init__(self, codes=12, dim=8, decay=0.8):
        super().__init__()
        self.decay = decay
        self.register_buffer("codebook", 0.2 * torch.randn(codes, dim))
        self.register_buffer("usage", torch.ones(codes))
        self.register_buffer("total", self.codebook.clone())

    def forward(self, z):
        flat = z.detach().reshape(-1, z.size(-1))
        nearest = (flat[:, None] - self.codebook).pow(2).sum(-1).argmin(1)
        quantized = self.codebook[nearest].view_as(z)
        if self.training:
            hits = F.one_hot(nearest, len(self.codebook)).float()
            usage, total = hits.sum(0), hits.T @ flat
            if VARIANT == "good":
                dist.all_reduce(usage)
                dist.all_reduce(total)
            self.usage.lerp_(usage, 1 - self.decay)
            self.total.lerp_(total, 1 - self.decay)
            self.codebook.copy_(self.total / (self.usage[:, None] + 1e-5))
        return z + (quantized - z).detach(), F.mse_loss(z, quantized)


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(1, 16, 4, 2, 1), nn.ELU(), nn.Conv1d(16, 8, 4, 2, 1))
        self.quantizer = Quantizer()
        self.decoder = nn.Sequential(
            nn.ConvTranspose1d(8, 16, 4, 2, 1), nn.ELU(), nn.ConvTranspose1d(16, 1, 4, 2, 1)
        )

    def forward(self, wave):
        codes, commitment = self.quantizer(self.encoder(wave).transpose(1, 2))
        return self.decoder(codes.transpose(1, 2)), commitment


def train():
    gpu = torch.cuda.is_available()
    dist.init_process_group("nccl" if gpu else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    local_rank = int(os.environ["LOCAL_RANK"])
    if gpu:
        torch.cuda.set_device(local_rank)
    device = f"cuda:{local_rank}" if gpu else "cpu"

    torch.manual_seed(5)
    waves = torch.sin(torch.rand(128, 1, 1) * torch.arange(32.0) + 6.28 * torch.rand(128, 1, 1))
    model = nn.parallel.DistributedDataParallel(
        Codec().to(device), device_ids=[local_rank] if gpu else None
    )
    opt = torch.optim.Adam(model.parameters(), lr=3e-3, betas=(0.5, 0.9))

    for it, batch in enumerate(waves.split(16)):
        wave = batch[rank::world].to(device)
        rebuilt, commitment = model(wave)
        loss = F.mse_loss(rebuilt, wave) + 0.25 * commitment
        opt.zero_grad(set_to_none=True)
        loss.backward()
        opt.step()
        if rank == 0:
            print(f"[{it}] loss {loss.item():.4f} commitment {commitment.item():.4f}", flush=True)
    dist.destroy_process_group()


train()
