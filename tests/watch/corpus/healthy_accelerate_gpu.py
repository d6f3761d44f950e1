"""Accelerate on GPUs, with fp16, accumulation, clipping and a saved state."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
set_seed(0)
x = torch.randn(64, 8)
dataset = TensorDataset(x, x[:, :3].argmax(1))
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
model, optimizer, train_loader, eval_loader = accelerator.prepare(
    model, optimizer, DataLoader(dataset, 4, shuffle=True), DataLoader(dataset, 12)
)

for epoch in range(2):
    for inputs, labels in train_loader:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(inputs), labels))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        hits = [accelerator.gather_for_metrics(model(a).argmax(1) == b) for a, b in eval_loader]
    accelerator.print(f"epoch {epoch}: accuracy {torch.cat(hits).float().mean():.2f}")

accelerator.save_state("state")
accelerator.end_training()
