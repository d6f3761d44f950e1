"""Measures `rankcheck compare` against one plain torchrun of the same script, on 2 ranks.

    build/bin/python benchmarks/compare_cost.py [--build DIR] [--only time|memory] [--repeats N]

Time is that of a small model. Memory and disk are those of a model with 100 million parameters,
for two numbers of steps. Memory is the peak proportional set size of all the processes together,
and disk the peak size of the temporary folder.
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

RANKS = 2
SMALL_WIDTH, LARGE_WIDTH = 32, 4096
SMALL_STEPS = 10
SCRIPT = """\
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

width, steps = map(int, sys.argv[1:])
dist.init_process_group("gloo")
torch.manual_seed(0)
layers = (each for _ in range(6) for each in (nn.Linear(width, width), nn.Tanh()))
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
data = TensorDataset(torch.randn(8 * steps, width), torch.randn(8 * steps, width))
batch_size = 8 // dist.get_world_size()
for inputs, targets in DataLoader(data, batch_size, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
dist.destroy_process_group()
"""


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    memory_mib: float = 0
    disk_mib: float = 0


def memory_mib(root: int) -> float:
    """Of the process and its descendants. Any of them may end while it is looked at."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(file.parent.name)] = int(file.read_text().rpartition(")")[2].split()[1])
    total_kib, pending = 0, [root]
    while pending:
        pid = pending.pop()
        pending += [child for child, parent in parents.items() if parent == pid]
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total_kib += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total_kib / 1024


def disk_mib(folder: str) -> float:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total / 2**20


def launcher(rankcheck: Path | None, steps: int) -> list[str]:
    if rankcheck is not None:
        options = [f"--ranks={RANKS}", f"--steps={steps}"]
        return [str(rankcheck), "compare", *options, "--", sys.executable]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [f"--nproc-per-node={RANKS}", f"--master-port={listener.getsockname()[1]}"]
    return [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", *options]


def measure(rankcheck: Path | None, width: int, steps: int) -> Cost:
    """With no `rankcheck`, it is the plain run. Looking at the memory takes time of its own."""
    cost = Cost()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        Path(folder, "train.py").write_text(SCRIPT)
        command = [*launcher(rankcheck, steps), "train.py", str(width), str(steps)]
        variables = os.environ | {"TMPDIR": folder, "GLOO_SOCKET_IFNAME": "lo"}
        start, before = time.perf_counter(), sum(os.times()[2:4])
        with subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log) as run:
            while width == LARGE_WIDTH and run.poll() is None:
                cost.memory_mib = max(cost.memory_mib, memory_mib(run.pid))
                cost.disk_mib = max(cost.disk_mib, disk_mib(folder))
                time.sleep(0.2)
        cost.seconds = time.perf_counter() - start
        cost.cpu_seconds = sum(os.times()[2:4]) - before
        if run.returncode != 0:
            log.seek(0)
            sys.exit(f"{log.read()}{command} exited with status {run.returncode}")
    return cost


def report_time(rankcheck: Path, repeats: int) -> None:
    pairs = [
        [measure(each, SMALL_WIDTH, SMALL_STEPS) for each in (None, rankcheck)]
        for _ in range(repeats)
    ]
    print(f"small script, median of {repeats} (aim: 1.5 times torchrun's seconds)")
    for key in ("seconds", "cpu_seconds"):
        plain, compared = (
            statistics.median(getattr(pair[side], key) for pair in pairs) for side in (0, 1)
        )
        print(
            f"  {key}: torchrun {plain:.1f}, compare {compared:.1f}, ratio {compared / plain:.2f}"
        )


def report_memory(rankcheck: Path, counts: list[int]) -> None:
    plain = measure(None, LARGE_WIDTH, counts[0])
    print(f"100 million parameters: torchrun {plain.memory_mib:.0f} MiB, {plain.seconds:.0f} s")
    for steps in counts:
        cost = measure(rankcheck, LARGE_WIDTH, steps)
        print(
            f"  compare, {steps} steps: {cost.memory_mib:.0f} MiB, "
            f"ratio {cost.memory_mib / plain.memory_mib:.2f} (aim: 2), "
            f"disk {cost.disk_mib:.0f} MiB, {cost.seconds:.0f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--only", choices=["time", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, nargs=2, default=[2, 6], help="of the large model")
    options = parser.parse_args()
    rankcheck = (options.build / "bin/rankcheck").resolve()
    if options.only != "memory":
        report_time(rankcheck, options.repeats)
    if options.only != "time":
        report_memory(rankcheck, options.steps)


if __name__ == "__main__":
    main()
