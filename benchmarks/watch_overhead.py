"""Measures what `rankcheck watch` adds to a run, in time and in memory.

    build/bin/python benchmarks/watch_overhead.py [--build DIR] [--steps N] [--repeats N]

It trains a Transformer of 10 million parameters under DDP on 2 ranks, plain and watched in turn.
The plain ranks are started directly, since torchrun's own start would flatter the ratio. It then
watches a tiny model for two numbers of steps, and compares the peak memory.
"""

import argparse
import contextlib
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 2


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def train(size: str, steps: int) -> None:
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    width, layers, words = (384, 4, 4000) if size == "large" else (8, 0, 50)
    blocks = (
        nn.TransformerEncoderLayer(width, 6, 4 * width, batch_first=True) for _ in range(layers)
    )
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Embedding(words, width), *blocks, nn.Linear(width, words))
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    start, start_cpu = time.perf_counter(), time.process_time()
    for _ in range(steps):
        tokens = torch.randint(words, (2, 32))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(tokens).mT, tokens))
        optimizer.step()
    figures = {
        "parameters": sum(each.numel() for each in model.parameters()),
        "loop_s": time.perf_counter() - start,
        "loop_cpu_s": time.process_time() - start_cpu,
        "rank_mib": peak_mib(os.getpid()),
    }
    if dist.get_rank() == 0:
        Path("figures.json").write_text(json.dumps(figures))
    dist.destroy_process_group()


def start_plain(command: list[str], folder: str) -> list[subprocess.Popen[bytes]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    variables = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(RANKS),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [
        subprocess.Popen(
            command, cwd=folder, env=variables | {"RANK": str(rank)}, start_new_session=True
        )
        for rank in range(RANKS)
    ]


def measure(rankcheck: Path | None, size: str, steps: int) -> dict[str, float]:
    command = [
        sys.executable,
        str(Path(__file__).resolve()),
        "--train",
        size,
        "--steps",
        str(steps),
    ]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if rankcheck is None:
            processes = start_plain(command, folder)
        else:
            watch = [str(rankcheck), "watch", "--ranks", str(RANKS), "--", *command]
            processes = [subprocess.Popen(watch, cwd=folder, stdout=subprocess.DEVNULL)]
        command_mib = 0.0
        while processes[0].poll() is None:
            with contextlib.suppress(StopIteration):  # It has just ended.
                command_mib = peak_mib(processes[0].pid)
            time.sleep(0.05)
        if any(process.wait() != 0 for process in processes):
            sys.exit(f"the {'watched' if rankcheck else 'plain'} run failed")
        figures: dict[str, float] = json.loads(Path(folder, "figures.json").read_text())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return figures | {
        "run_s": time.perf_counter() - start,
        "run_cpu_s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        "command_mib": command_mib,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--train", choices=["large", "tiny"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train, options.steps)
        return

    rankcheck = (options.build / "bin/rankcheck").resolve()
    pairs = [
        (measure(None, "large", options.steps), measure(rankcheck, "large", options.steps))
        for _ in range(options.repeats)
    ]
    print(
        f"{pairs[0][0]['parameters']:,} parameters, {options.steps} steps, median of {len(pairs)}"
    )
    print(f"{'':12}{'plain':>9}{'watched':>9}{'ratio':>7}")
    for key in ("run_s", "run_cpu_s", "loop_s", "loop_cpu_s", "rank_mib"):
        plain, watched = (statistics.median(pair[side][key] for pair in pairs) for side in (0, 1))
        print(f"{key:12}{plain:9.2f}{watched:9.2f}{watched / plain:7.2f}")
    for steps in (500, 4000):
        figures = measure(rankcheck, "tiny", steps)
        print(
            f"tiny model, {steps} steps: a rank peaks at {figures['rank_mib']:.1f} MiB, "
            f"and the command at {figures['command_mib']:.1f} MiB"
        )


if __name__ == "__main__":
    main()
