import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

LATENT, BATCH = 4, 16

dist.init_process_group("gloo")
torch.manual_seed(100 + dist.get_rank())

generator = DDP(nn.Sequential(nn.Linear(LATENT, 16), nn.ReLU(), nn.Linear(16, 2)))
critic = DDP(nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1)))
opt_g = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
bce = nn.BCEWithLogitsLoss()
ones, zeros = torch.ones(BATCH, 1), torch.zeros(BATCH, 1)

for it in range(8):
    real = torch.randn(BATCH, 2) * 0.3 + 2
    fake = generator(torch.randn(BATCH, LATENT))

    # Discriminator
    opt_d.zero_grad()
    loss_d = bce(critic(torch.cat([real, fake.detach()])), torch.cat([ones, zeros]))
    loss_d.backward()
    opt_d.step()

    # Generator
    opt_g.zero_grad()
    loss_g = bce(critic(fake), ones)
    loss_g.backward()
    opt_g.step()

    if dist.get_rank() == 0:
        print(f"[{it}] D {loss_d.item():.3f} G {loss_g.item():.3f}")

dist.destroy_process_group()
