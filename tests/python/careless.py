"""A trainer for test_probe.py: the built-in DDP loop, with a mistake in each optional feature."""

from dataclasses import replace

import torch
from torch.nn.parallel import DistributedDataParallel

from rankcheck.trainers import common, torch_ddp_trainer

SUPPORTS = torch_ddp_trainer.SUPPORTS


class CarelessLoop(torch_ddp_trainer.DdpLoop):
    def load(self, path):
        super().load(path)
        if self.session.rank == 1:
            self.optimizer.optim.state.clear()

    def idle_loss(self):
        return 0 * self.summed_loss(self.session.training_data[:1])


def train(session):
    augmented = common.augmented

    def augmented_alike(job, batch):
        torch.manual_seed(0)
        return augmented(job, batch)

    common.augmented = augmented_alike
    session = replace(session, job=replace(session.job, skip_non_finite=False))
    # A BatchNorm layer keeps to its rank's statistics.
    CarelessLoop(session, DistributedDataParallel(session.model.to(session.device))).run()
