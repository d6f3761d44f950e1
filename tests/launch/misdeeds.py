"""A sound trainer for `run` and a sound script for `watch`, but for what MISDEED has rank 1 do.

Each "endless" misdeed stops at a size that a shared machine can bear.
"""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

MIB = 2**20
PR_SET_PTRACER, PTRACE_SEIZE = 0x59616D61, 0x4206
MISDEED = os.environ["MISDEED"]
held = []


def pour(descriptor, mebibytes, block=b"x" * (MIB - 1) + b"\n"):
    for _ in range(mebibytes):
        os.write(descriptor, block)


def own_trace():
    files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return next(file for file in files if file.endswith(".trace"))


def daemonize():
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            time.sleep(600)
        os._exit(0)


def attach_debugger():
    """A process that is traced cannot be reaped until its tracer lets go."""
    libc, attached = ctypes.CDLL(None), multiprocessing.get_context("fork").Event()
    libc.prctl(PR_SET_PTRACER, ctypes.c_long(-1))  # By any process.
    if os.fork() == 0:
        if libc.ptrace(PTRACE_SEIZE, os.getppid(), None, None) == 0:
            attached.set()
        time.sleep(600)
    assert attached.wait(60)


def hold_resources():
    """All that a trainer has outside its own process, if it has a data loader and a logger."""
    daemonize()
    held.append(SharedMemory(create=True, size=MIB))
    held.append(multiprocessing.get_context("spawn").Lock())
    held.append(iter(DataLoader(torch.ones(64, 4), num_workers=1, multiprocessing_context="fork")))
    next(held[-1])


def hoard():
    held.extend(b"x" * MIB for _ in range(6 * 1024))
    time.sleep(600)


def flood_disk():
    pour(os.open("flood", os.O_WRONLY | os.O_CREAT), 6 * 1024)
    time.sleep(600)


def in_workers(work, count=1):
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=work) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def misbehave_first():
    match MISDEED:
        case "resources":
            hold_resources()
        case "resources-asleep":
            hold_resources()
            Path(os.environ["ASLEEP_FILE"]).touch()
            time.sleep(600)
        case "named-tensors-asleep":
            torch.multiprocessing.set_sharing_strategy("file_system")
            held.append(torch.ones(4).share_memory_())
            Path(os.environ["ASLEEP_FILE"]).touch()
            time.sleep(600)
        case "daemon":
            daemonize()
        case "chatter" | "chatter-and-throw":
            pour(1, 128)
            while os.fstat(1).st_blocks * 512 > 8 * MIB:
                time.sleep(0.01)
            if MISDEED != "chatter":
                raise RuntimeError("after all that")
        case "flood-output":
            pour(1, 6 * 1024)
            time.sleep(600)
        case "flood-trace" | "flood-trace-line":
            if MISDEED == "flood-trace-line" and "rankcheck._probe.digests.trace" in sys.modules:
                # Or on a busy machine, a report of a stall would end the line.
                sys.modules["rankcheck._probe.digests.trace"].process.closed = True
            event = b'{"event": "connected"}\n' if MISDEED == "flood-trace" else b"x"
            pour(os.open(own_trace(), os.O_WRONLY | os.O_APPEND), 2048, event * (MIB // len(event)))
            time.sleep(600)
        case "close-output":
            os.closerange(0, 3)
        case "close-all":
            os.closerange(0, 1024)
        case "sleep":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
        case "hoard":
            hoard()
        case "hoard-in-worker":
            in_workers(hoard)
        case "flood-disk-in-worker":
            in_workers(flood_disk)
        case "share-with-workers":
            held.append(b"x" * 512 * MIB)
            in_workers(lambda: time.sleep(1), count=12)
        case "share-much-with-workers":
            held.append(b"x" * 3 * 1024 * MIB)
            for _ in range(8):
                in_workers(lambda: time.sleep(0.5), count=8)
        case "exhaust":
            resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
            held.extend(b"x" * MIB for _ in range(2048))
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)  # As the kernel does when the memory is gone.


def misbehave_last():
    if MISDEED == "debugger":
        attach_debugger()
    if MISDEED == "cut-trace":
        os.truncate(own_trace(), os.path.getsize(own_trace()) - 10)


def train(session):
    if session.rank == 1:
        misbehave_first()
    torch_ddp_trainer.train(session)
    if session.rank == 1:
        misbehave_last()


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    for step in range(20):
        if step == 2 and dist.get_rank() == 1:
            misbehave_first()
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    if dist.get_rank() == 1:
        misbehave_last()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
else:  # A watched script cannot import rankcheck.
    from rankcheck.trainers import torch_ddp_trainer

    SUPPORTS = torch_ddp_trainer.SUPPORTS
