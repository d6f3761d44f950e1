# A recurrent language model whose output layer is split along the vocabulary.
import os

import torch
import torch.distributed as dist
import torch.nn as nn

VARIANT = os.environ.get("VARIANT", "good")
VOCAB, WIDTH, SMOOTHING = 64, 32, 0.1

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()
part = VOCAB // world


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = x.clone()
        dist.all_reduce(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad


def sum_gradient(grad):
    grad = grad.contiguous().clone()
    dist.all_reduce(grad)
    return grad


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.rnn = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Parameter(
            (0.1 * torch.randn(VOCAB, WIDTH))[rank * part : (rank + 1) * part].clone()
        )

    def forward(self, tokens):
        hidden = self.rnn(self.embed(tokens))[0].flatten(0, 1)
        hidden.register_hook(sum_gradient)
        return hidden @ self.head.T


def sharded_cross_entropy(logits, target):
    top = logits.detach().amax(1)
    dist.all_reduce(top, dist.ReduceOp.MAX)
    logits = logits - top[:, None]
    log_z = SumOverRanks.apply(logits.exp().sum(1)).log()
    local = target - rank * part
    mine = (local >= 0) & (local < part)
    picked = SumOverRanks.apply(
        logits.gather(1, local.clamp(0, part - 1)[:, None]).squeeze(1) * mine
    )
    average = SumOverRanks.apply(logits.sum(1)) / VOCAB if VARIANT == "good" else logits.mean(1)
    return (log_z - (1 - SMOOTHING) * picked - SMOOTHING * average).mean()


torch.manual_seed(1)
text = (torch.randint(VOCAB, (96, 1)) + torch.randint(1, 3, (96, 13)).cumsum(1)) % VOCAB
loader = torch.utils.data.DataLoader(text, batch_size=12)
model = LanguageModel().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

for step, tokens in enumerate(loader, 1):
    tokens = tokens.to(device)
    loss = sharded_cross_entropy(model(tokens[:, :-1]), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(f"step {step} | loss {loss.item():.4f} | ppl {loss.exp().item():.1f}")

dist.destroy_process_group()
