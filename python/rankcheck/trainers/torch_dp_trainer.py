"""PyTorch's DataParallel: one process that splits each batch over the devices."""

import torch
from torch import Tensor

from rankcheck.trainer import Session, Supports
from rankcheck.trainers.loop import FEATURES, Loop
from rankcheck.workload import Batch

SUPPORTS = Supports(
    strategies=["single", "dp"],
    precisions=["fp32", "fp16", "bf16"],
    features=[*FEATURES, "batch-norm"],  # A job has it on one device only.
)


class CpuLoop(Loop):
    """DataParallel has no CPU replicas, so the parts of a batch take turns on the one model."""

    def logits(self, batch: Batch) -> Tensor:
        parts = []
        for rows in torch.arange(len(batch["ids"])).chunk(self.job.ranks):
            parts.append(super().logits({key: value[rows] for key, value in batch.items()}))
        return torch.cat(parts)


def train(session: Session) -> None:
    model = session.model.to(session.device)
    if session.device.type == "cpu":
        CpuLoop(session, model).run()
    else:
        Loop(session, torch.nn.DataParallel(model, device_ids=session.devices)).run()
