"""Keypoint regression in Lightning: the head trains first, and the backbone joins later."""

import os

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

VARIANT = os.environ.get("VARIANT", "good")
BATCH_PER_DEVICE, THAW_AT, SEED = 8, 4, 5


class Blobs(Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        point = torch.rand(2, generator=torch.Generator().manual_seed(index))
        axis = torch.linspace(0, 1, 12)
        image = torch.exp(-30 * ((axis[:, None] - point[0]) ** 2 + (axis[None] - point[1]) ** 2))
        return {"image": image[None], "keypoint": point}


class PoseModel(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(1, 8, 3, 2, 1),
            nn.GroupNorm(2, 8),
            nn.GELU(),
            nn.Conv2d(8, 8, 3, 2, 1),
            nn.GELU(),
            nn.Flatten(),
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(72, 2))
        if VARIANT != "good":
            self.backbone.requires_grad_(False)

    def forward(self, image):
        return self.head(self.backbone(image))

    def on_train_start(self):
        torch.manual_seed(SEED + self.global_rank)

    def on_train_batch_start(self, batch, batch_idx):
        if self.global_step >= THAW_AT:
            self.backbone.requires_grad_(True)

    def training_step(self, batch, batch_idx):
        gain = torch.empty(len(batch["image"]), 1, 1, 1, device=self.device).uniform_(0.7, 1.3)
        image = gain * batch["image"] + 0.05 * torch.randn_like(batch["image"])
        loss = F.smooth_l1_loss(self(image), batch["keypoint"])
        self.log("train_loss", loss, sync_dist=True, batch_size=len(image))
        return loss

    def on_before_optimizer_step(self, optimizer):
        if self.global_step < THAW_AT:
            self.backbone.zero_grad(set_to_none=True)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.print(
            f"step {self.global_step} loss {self.trainer.callback_metrics['train_loss'].item():.4f}"
        )

    def configure_optimizers(self):
        return torch.optim.Adam(
            [
                {"params": self.backbone.parameters(), "lr": 1e-3},
                {"params": self.head.parameters(), "lr": 5e-3},
            ]
        )


if __name__ == "__main__":
    L.seed_everything(SEED, workers=True)
    trainer = L.Trainer(
        accelerator="gpu" if torch.cuda.is_available() else "cpu",
        strategy="ddp",
        devices=int(os.environ.get("WORLD_SIZE", "1")),
        max_steps=8,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(PoseModel(), DataLoader(Blobs(), batch_size=BATCH_PER_DEVICE, shuffle=True))
