"""A trainer for test_probe.py. The job's number of epochs picks the way in which it steps."""

import copy

import torch
from torch.amp import GradScaler
from torch.utils.data import DataLoader

from rankcheck.trainer import Supports

SUPPORTS = Supports(strategies=["single"], precisions=["fp32", "fp16", "bf16-weights"])


def batches(session):
    for _ in range(session.job.epochs):
        for rows in DataLoader(session.training_data, session.job.data.batch_size):
            yield {key: value.to(session.device) for key, value in rows.items()}


def with_closure(session):
    model = copy.deepcopy(session.model).to(session.device)
    optimizer = session.make_optimizer(model.parameters())
    for batch in batches(session):

        def closure(batch=batch):
            optimizer.zero_grad()
            model(batch).loss.backward()

        optimizer.step(closure)


def fused(session):
    job, model = session.job, session.model.to(session.device)
    optimizer = torch.optim.AdamW(
        model.parameters(), job.optimizer.learning_rate, weight_decay=0, fused=True
    )
    spec = job.loss_scale
    scaler = GradScaler(session.device.type, spec.initial, growth_interval=spec.growth_interval)
    for batch in batches(session):
        with torch.autocast(session.device.type, torch.float16):
            loss = model(batch).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def with_masters(session):
    model = session.model.to(session.device)
    masters = {each: each.detach().clone() for each in model.parameters()}
    model.bfloat16()
    optimizer = session.make_optimizer(reversed(masters.values()))
    for batch in batches(session):
        model(batch).loss.backward()
        for parameter, master in masters.items():
            master.grad = None if parameter.grad is None else parameter.grad.float()
        optimizer.step()
        model.zero_grad()
        for parameter, master in masters.items():
            parameter.detach().copy_(master)


def halving_in_a_subclass(session):
    class Halving(torch.optim.AdamW):
        def step(self):
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.grad /= 2
            super().step()

    model = session.model.to(session.device)
    session.make_optimizer(model.parameters())  # From now on, AdamW's own step calls the hooks too.
    optimizer = Halving(model.parameters(), session.job.optimizer.learning_rate, weight_decay=0)
    for batch in batches(session):
        model(batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def untied(session):
    decoder = session.model.decoder
    decoder.weight = torch.nn.Parameter(decoder.weight.detach().clone())
    with_closure(session)


WAYS = [with_closure, fused, with_masters, halving_in_a_subclass, untied]


def train(session):
    WAYS[session.job.epochs - 1](session)
