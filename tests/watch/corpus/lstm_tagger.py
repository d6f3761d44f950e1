import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Tagger(nn.Module):
    def __init__(self, vocab=40, hidden=12, tags=5):
        super().__init__()
        self.embed = nn.Embedding(vocab, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.out = nn.Linear(hidden, tags)

    def forward(self, words):
        h0 = torch.zeros(1, len(words), self.lstm.hidden_size, device=words.device)
        states, _ = self.lstm(self.embed(words), (h0, h0.clone()))
        return self.out(states)


local_rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
dist.init_process_group("nccl" if dist.is_nccl_available() else "gloo")
torch.manual_seed(dist.get_rank())
model = DDP(Tagger().cuda())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(6):
    words = torch.randint(40, (4, 7)).cuda()
    loss = nn.functional.cross_entropy(model(words).transpose(1, 2), words % 5)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()

print(f"peak memory: {torch.cuda.max_memory_allocated() / 2**20:.2f} MiB")
dist.destroy_process_group()
