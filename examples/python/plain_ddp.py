"""A whole trainer: DistributedDataParallel in fp32, with none of the optional features."""

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from rankcheck.trainer import Session


def train(session: Session) -> None:
    job, data = session.job, session.training_data
    model = DistributedDataParallel(session.model.to(session.device))
    optimizer = session.make_optimizer(model.parameters())
    sampler = DistributedSampler[int](data, shuffle=job.data.shuffle, seed=job.seed)
    for epoch in range(job.epochs):
        sampler.set_epoch(epoch)
        for rows in DataLoader(data, job.data.batch_size, sampler=sampler):
            batch = {key: value.to(session.device) for key, value in rows.items()}
            # Sequences differ in length, so a rank's mean loss counts by its share of the targets.
            own = batch["targets"].ne(-100).sum()
            total = own.clone()
            dist.all_reduce(total)
            loss = model(batch).loss
            (loss * own * job.processes / total).backward()
            optimizer.step()
            optimizer.zero_grad()
            session.report("loss", loss)
