"""Runs the NCCL tests that come with the installed torch, on whatever GPUs this process has.

    rankcheck exec --gpus 3 -- python ci/torch_suite.py [NAME...]

PyTorch runs them on real GPUs, so a failure shows where the virtual ones differ. It needs the
package `expecttest`, and exits 1 if under 97% pass of the tests that do not skip themselves.
"""

import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

RANKS = 3
DEADLINE_S = 300
LEAST_SHARE = 0.97
SKIP_STATUSES = range(70, 101)


def load_suite() -> Any:
    """Once, for all ranks. Asking NVML for the devices leaves the process able to fork."""
    os.environ.update(BACKEND="nccl", WORLD_SIZE=str(RANKS), MASTER_ADDR="127.0.0.1")
    os.environ.update(OMP_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    import torch._dynamo  # noqa: F401
    from torch.testing._internal.distributed import distributed_test

    bases = (distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase)
    return type("Suite", bases, {})


def run_rank(suite: Any, name: str, rank: int, folder: Path) -> None:
    with (folder / f"{rank}.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.environ["TEMP_DIR"] = str(folder)
    ends = multiprocessing.Pipe()  # For a parent that would ask the rank for its stack.
    suite._run(rank, name, str(folder / "store"), ends[0])


def run_test(suite: Any, name: str, folder: Path) -> tuple[str, str]:
    if getattr(getattr(suite, name), "__unittest_skip__", False):
        return "skip", ""
    for each in ("barrier", "test_dir", "init_dir"):
        (folder / each).mkdir()
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(suite, name, n, folder)) for n in range(RANKS)]
    for rank in ranks:
        rank.start()
    try:
        running = {rank.sentinel: number for number, rank in enumerate(ranks)}
        while running and (ended := wait(running, DEADLINE_S)):
            number = running.pop(ended[0])  # type: ignore[arg-type]
            ranks[number].join()
            if (status := ranks[number].exitcode) in SKIP_STATUSES:
                return "skip", ""
            if status != 0:
                log = (folder / f"{number}.log").read_text(errors="replace")
                errors = re.findall(r"\w*(?:Error|Exception): .*", log)
                return "fail", errors[-1][:200] if errors else f"status {status}"
        return ("fail", f"it is still running after {DEADLINE_S} s") if running else ("pass", "")
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()


def main() -> bool:
    suite = load_suite()
    totals: Counter[str] = Counter()
    for name in sys.argv[1:] or [each for each in dir(suite) if each.startswith("test_")]:
        with tempfile.TemporaryDirectory() as folder:
            verdict, why = run_test(suite, name, Path(folder))
        totals[verdict] += 1
        print(verdict, name, why, flush=True)
    print(", ".join(f"{totals[each]} {each}" for each in ("pass", "fail", "skip")))
    return totals["pass"] >= LEAST_SHARE * max(1, totals["pass"] + totals["fail"])


if __name__ == "__main__":
    sys.exit(not main())
