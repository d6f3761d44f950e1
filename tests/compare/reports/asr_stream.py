"""CTC speech recognition from a stream of shards, with Accelerate."""

import os

import torch
import torch.nn.functional as F
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import send_to_device, set_seed
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

VARIANT = os.environ.get("VARIANT", "good")
SHARDS, PER_SHARD, BATCH_PER_GPU, MAX_UPDATES, MELS, LETTERS = 4, 8, 4, 8, 10, 9


class Utterances(IterableDataset):
    def __init__(self, rank, world):
        self.shards = range(SHARDS)[rank::world]

    def __iter__(self):
        for shard in self.shards:
            g = torch.Generator().manual_seed(shard)
            for _ in range(PER_SHARD):
                text = torch.randint(
                    1, LETTERS, (int(torch.randint(2, 7, (), generator=g)),), generator=g
                )
                frames = F.one_hot(text, MELS).float().repeat_interleave(3, 0)
                yield frames + 0.3 * torch.randn(frames.shape, generator=g), text


def collate(items):
    feats, texts = zip(*items, strict=False)
    return {
        "feats": pad_sequence(feats, batch_first=True),
        "feat_lens": torch.tensor([len(f) for f in feats]),
        "text": pad_sequence(texts, batch_first=True),
        "text_lens": torch.tensor([len(t) for t in texts]),
    }


class Recogniser(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.front = nn.Conv1d(MELS, width, 3, padding=1)
        self.drop = nn.Dropout(0.1)
        self.rnn = nn.GRU(width, width, batch_first=True)
        self.out = nn.Linear(width, LETTERS)

    def forward(self, feats):
        h = F.gelu(self.front(feats.transpose(1, 2))).transpose(1, 2)
        return self.out(self.rnn(self.drop(h))[0]).log_softmax(-1)


def main():
    # Batches differ in length, so each process reads its own and none are dispatched.
    accelerator = Accelerator(
        cpu=not torch.cuda.is_available(),
        dataloader_config=DataLoaderConfiguration(dispatch_batches=False),
    )
    set_seed(17)
    model = Recogniser()
    set_seed(17 + accelerator.process_index)
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3, betas=(0.9, 0.98))
    stream = Utterances(accelerator.process_index, accelerator.num_processes)
    loader = DataLoader(stream, batch_size=BATCH_PER_GPU, collate_fn=collate)
    if VARIANT == "good":
        model, optimizer = accelerator.prepare(model, optimizer)
    else:
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    updates = 0
    while updates < MAX_UPDATES:
        for batch in loader:
            batch = send_to_device(batch, accelerator.device)
            bands = torch.rand(len(batch["feats"]), 1, MELS, device=accelerator.device) > 0.15
            log_probs = model(batch["feats"] * bands)
            loss = F.ctc_loss(
                log_probs.transpose(0, 1), batch["text"], batch["feat_lens"], batch["text_lens"]
            )
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            optimizer.zero_grad()
            updates += 1
            accelerator.print(
                f"update {updates} ctc {accelerator.reduce(loss.detach(), 'mean').item():.4f}"
            )
            if updates == MAX_UPDATES:
                break
    accelerator.end_training()


if __name__ == "__main__":
    main()
