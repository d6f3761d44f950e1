"""A flow-matching action head, trained with Accelerate in bf16 with gradient accumulation."""

import argparse
import os

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader

VARIANT = os.environ.get("VARIANT", "good")


class VelocityNet(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.condition = nn.Linear(6 + 8, width)
        self.actions = nn.Linear(12, width)
        self.body = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Dropout(0.1)
        )
        self.out = nn.Linear(width, 12)

    def forward(self, noisy, t, state):
        angles = t[:, None] * 2.0 ** torch.arange(4, device=t.device)
        h = self.actions(noisy.flatten(1)) + self.condition(
            torch.cat([state, angles.sin(), angles.cos()], 1)
        )
        return self.out(h + self.body(h)).view_as(noisy)


def demonstrations(n):
    g = torch.Generator().manual_seed(0)
    states, mix = torch.randn(n, 6, generator=g), torch.randn(6, 12, generator=g)
    return [{"state": s, "actions": torch.tanh(s @ mix).view(4, 3)} for s in states]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--train_batch_size", type=int, default=8, help="per device")
    parser.add_argument("--gradient_accumulation_steps", type=int, default=2)
    parser.add_argument("--max_train_steps", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1234)
    args = parser.parse_args()

    accelerator = Accelerator(
        gradient_accumulation_steps=args.gradient_accumulation_steps,
        mixed_precision="bf16",
        cpu=not torch.cuda.is_available(),
    )
    set_seed(args.seed, device_specific=VARIANT == "good")
    model = VelocityNet()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0.01)
    loader = DataLoader(demonstrations(192), batch_size=args.train_batch_size, shuffle=True)
    ticks = accelerator.num_processes  # a prepared scheduler ticks once per process
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda s: min(1.0, (s + ticks) / (3 * ticks))
    )
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)

    global_step = 0
    while global_step < args.max_train_steps:
        for batch in loader:
            with accelerator.accumulate(model):
                clean = batch["actions"]
                noise = torch.randn_like(clean)
                t = torch.rand(len(clean), device=clean.device)
                noisy = torch.lerp(clean, noise, t[:, None, None])
                loss = F.mse_loss(model(noisy, t, batch["state"]).float(), noise - clean)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                global_step += 1
                shown = accelerator.gather(loss.detach()[None]).mean().item()
                accelerator.print(
                    f"step {global_step} loss {shown:.4f} lr {scheduler.get_last_lr()[0]:.2e}"
                )
            if global_step >= args.max_train_steps:
                break
    accelerator.end_training()


if __name__ == "__main__":
    main()
