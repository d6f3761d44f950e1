import argparse
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--accum", type=int, default=4)
parser.add_argument("--updates", type=int, default=6)
parser.add_argument("--lr", type=float, default=3e-3)
args = parser.parse_args()

dist.init_process_group(backend="gloo")
torch.manual_seed(7)
model = DistributedDataParallel(nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50)))
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
stream = torch.Generator().manual_seed(dist.get_rank())


def get_batch():
    tokens = torch.randint(50, (4, 12), generator=stream)
    return tokens, (tokens + 1) % 50


for update in range(args.updates):
    for micro in range(args.accum):
        x, y = get_batch()
        # Only the last micro-batch needs to communicate.
        with nullcontext() if micro == args.accum - 1 else model.no_sync():
            logits = model(x)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), y.flatten()) / args.accum
            loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    if dist.get_rank() == 0:
        print(update, loss.item() * args.accum)

dist.destroy_process_group()
