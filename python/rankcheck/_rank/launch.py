"""The life of a forked rank."""

import os
import random
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import torch

from rankcheck._probe import library
from rankcheck._probe.values import steps, trace
from rankcheck._rank import server
from rankcheck._rank.connect import connect
from rankcheck._rank.inputs import Inputs, read_job
from rankcheck.trainer import Session
from rankcheck.workload import _make_model

_START_FOLDER = Path.cwd()
_HIDDEN_FOLDERS = (os.path.dirname(__file__), os.path.dirname(library.__file__))


def _reseed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    # If the server has not imported it, it seeds itself when the rank does.
    if generators := sys.modules.get("numpy.random"):
        generators.seed(seed % 2**32)


def _start(rank: server.Rank) -> Session:
    job = read_job(rank.job)
    _reseed(rank.private_seed)
    inputs = Inputs(Path(rank.inputs_file))
    weights = inputs.weights()
    connect(rank, job)
    trace.record("connected")
    steps.install(weights.keys())
    first, count = rank.training_ids
    return Session(
        job=job,
        rank=rank.rank,
        devices=tuple(map(torch.device, rank.devices)),
        model=_make_model(job, weights),
        training_data=inputs.samples(slice(first, first + count)),
        validation_data=inputs.samples(slice(job.training_samples, None)),
        checkpoint_folder=Path(rank.checkpoint_folder),
        resume_from=Path(rank.resume_from) if rank.resume_from else None,
    )


def _describe(error: BaseException) -> str:
    """A finding shows the first line, and has the rest as its detail."""
    headline = str(error).strip().partition("\n")[0]
    told = traceback.TracebackException.from_exception(error)
    # The probe's frames, around and among the trainer's, tell its author nothing.
    frames = [each for each in told.stack if not each.filename.startswith(_HIDDEN_FOLDERS)]
    told.stack[:] = frames or told.stack
    story = "".join(told.format()).rstrip().replace(f'File "{_START_FOLDER}/', 'File "')
    return f"{type(error).__name__}: {headline}\n{story}"


def run(rank: server.Rank, train: Callable[[Session], object]) -> NoReturn:
    try:
        train(_start(rank))
        library.call("synchronize")
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            os._exit(0)  # As the process would have, and a scheduler would take it for a success.
        traceback.print_exception(error)
        trace.record("error", message=_describe(error))
        server.linger(returned=False)
    trace.record("finish")
    server.linger(returned=True)
