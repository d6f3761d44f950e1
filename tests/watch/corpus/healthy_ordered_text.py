"""A GRU language model with tied weights, which reads its text in order in every epoch."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler


class LanguageModel(nn.Module):
    def __init__(self, vocab=32, dim=8):
        super().__init__()
        self.embed = nn.Embedding(vocab, dim)
        self.gru = nn.GRU(dim, dim, batch_first=True)
        self.decode = nn.Linear(dim, vocab, bias=False)
        self.decode.weight = self.embed.weight

    def forward(self, tokens, positions):
        return self.decode(self.gru(self.embed(tokens) + positions[:, None] / 10)[0])


dist.init_process_group("gloo")
torch.manual_seed(0)
text = torch.randint(32, (48, 7))
loader = DataLoader(text, batch_size=6, sampler=DistributedSampler(text, shuffle=False))
model = DDP(LanguageModel())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(3):
    for chunk in loader:
        logits = model(chunk[:, :-1], torch.arange(6))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.transpose(1, 2), chunk[:, 1:]).backward()
        optimizer.step()

dist.destroy_process_group()
