"""Fine-tune a small Transformer classifier, with warm-up and cosine decay."""

import argparse
import math
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VARIANT = os.environ.get("VARIANT", "good")
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--batch-size", type=int, default=16, help="over all devices")
parser.add_argument("--lr", type=float, default=3e-3)
parser.add_argument("--warmup", type=float, default=0.2)
args = parser.parse_args()


class Classifier(nn.Module):
    def __init__(self, vocab=40, width=32, length=10):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.block = nn.TransformerEncoderLayer(
            width, 4, 64, dropout=0.0, batch_first=True, bias=False
        )
        self.head = nn.Linear(width, 2)

    def forward(self, ids):
        return self.head(self.block(self.tokens(ids) + self.positions).mean(1))


use_cuda = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if use_cuda else torch.device("cpu")
if use_cuda:
    torch.cuda.set_device(device)
dist.init_process_group(backend="nccl" if use_cuda else "gloo")
torch.manual_seed(42)

ids = torch.randint(0, 40, (80, 10))
dataset = TensorDataset(ids, (ids.float().mean(1) > 19.5).long())
per_device = args.batch_size // dist.get_world_size()
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=per_device, sampler=sampler, pin_memory=use_cuda)

model = nn.parallel.DistributedDataParallel(Classifier().to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
total_steps = args.epochs * (len(loader) if VARIANT == "good" else len(dataset) // per_device)
warmup_steps = int(args.warmup * total_steps)


def schedule(step):
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return 0.5 * (1 + math.cos(math.pi * (step - warmup_steps) / (total_steps - warmup_steps)))


scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
for epoch in range(args.epochs):
    sampler.set_epoch(epoch)
    model.train()
    for x, y in loader:
        loss = nn.functional.cross_entropy(
            model(x.to(device, non_blocking=True)), y.to(device, non_blocking=True)
        )
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print({"epoch": epoch, "loss": round(loss.item(), 4), "lr": scheduler.get_last_lr()[0]})
dist.destroy_process_group()
