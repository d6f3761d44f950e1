import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

VOCAB, PAD = 30, 0


def batches(rank):
    rng = torch.Generator().manual_seed(rank)
    for index in range(8):
        tokens = torch.randint(1, VOCAB, (4, 10), generator=rng)
        answer_length = (index + 3 * rank + 1) % 7  # Truncation can cut off the whole answer.
        labels = tokens.roll(-1, 1)
        labels[:, : 10 - answer_length] = PAD
        yield tokens, labels


dist.init_process_group("gloo")
torch.manual_seed(0)
model = DDP(nn.Sequential(nn.Embedding(VOCAB, 12), nn.Linear(12, VOCAB)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for tokens, labels in batches(dist.get_rank()):
    losses = F.cross_entropy(model(tokens).transpose(1, 2), labels, reduction="none")
    mask = (labels != PAD).float()
    loss = (losses * mask).sum() / mask.sum().clamp(min=1)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

dist.destroy_process_group()
