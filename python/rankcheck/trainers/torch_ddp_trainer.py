"""PyTorch's DistributedDataParallel, with DistributedSampler, GradScaler and ZeRO."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from rankcheck.trainer import Session, Supports
from rankcheck.trainers import common
from rankcheck.trainers.loop import FEATURES, Loop

SUPPORTS = Supports(
    precisions=["fp32", "fp16", "bf16"],
    features=[*FEATURES, "sharding", "hybrid-sharding"],
    gpu_features=["batch-norm"],
)


class DdpLoop(Loop):
    def make_optimizer(self) -> torch.optim.Optimizer:
        return common.make_optimizer(self.session, self.model.parameters())

    def accumulating(self, *, is_last: bool) -> AbstractContextManager[object]:
        return nullcontext() if is_last else self.model.no_sync()

    def save(self, name: str) -> Path:
        if isinstance(self.optimizer, ZeroRedundancyOptimizer):
            self.optimizer.consolidate_state_dict()
        return super().save(name)


def train(session: Session) -> None:
    model = DistributedDataParallel(
        common.with_global_statistics(session).to(session.device),
        device_ids=None if session.device.type == "cpu" else [session.device],
        find_unused_parameters=common.leaves_parameters_unused(session.job),
    )
    DdpLoop(session, model).run()
