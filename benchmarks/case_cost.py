"""Times one 20-step case under rankcheck and under its peers, side by side.

    build/bin/python benchmarks/case_cost.py [--build DIR] [--rounds N] [--virtual]

`make bench` builds what it needs and runs it. The rows take turns, so that a machine whose speed
drifts treats them alike, and each figure is the median of the rounds. All run one case at a time,
with one thread a rank and under SCHED_BATCH, which rankcheck gives its own ranks in any case.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

SCENARIO = Path(__file__).resolve().with_name("twenty-steps.toml")
RANKS = (2, 4)
OURS = "rankcheck, probe and all checks"
CATALOG = "rankcheck, the catalog's median fp32 case"
ADAPTER = "rankcheck, torch-ddp adapter"
VIRTUAL = "rankcheck on virtual GPUs"
BARE = "bare fork, no checks"
SPAWN = "torch.multiprocessing.spawn"
FORK_SERVER = "Python fork server, preloaded"
REUSED = "reused Python workers"

# The slower row, the faster row, and the aim for their ratio.
RATIOS = (
    (SPAWN, OURS, "at least 60"),
    (SPAWN, VIRTUAL, "at least 60"),
    (FORK_SERVER, OURS, "at least 2"),
    (SPAWN, CATALOG, "at least 30"),
    (SPAWN, ADAPTER, "at least 15"),
    (OURS, BARE, "toward 1.5"),
)


def google_benchmark(build: Path, name: str) -> dict[str, Any]:
    """Runs one row of case_cost.cpp, and adds its `seconds`."""
    options = [f"--benchmark_filter=^{name}/", "--benchmark_format=json"]
    command = [str(build / "libexec/case_cost"), *options]
    # The bare fork, too, is to bind its symbols once, and to stay away from the name server.
    shim = {"LD_PRELOAD": "librankcheck_shim.so", "LD_LIBRARY_PATH": str(build / "lib/rankcheck")}
    environment = os.environ | shim | {"LD_BIND_NOW": "1"}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    (row,) = json.loads(output)["benchmarks"]
    if row.get("error_occurred"):
        raise SystemExit(f"{name}: {row['error_message']}")
    return dict(row, seconds=row["real_time"] / 1e9)


def run_cases(build: Path, *arguments: object, verdict: str = "pass") -> list[float]:
    """The seconds of each case of `rankcheck run`, which must end in `verdict` or be skipped."""
    with tempfile.TemporaryDirectory() as out:
        command = [build / "bin/rankcheck", "run", *arguments, "--out", out]
        subprocess.run(list(map(str, command)), check=False, stdout=subprocess.DEVNULL, cwd=out)
        cases = json.loads(Path(out, "results.json").read_bytes())["cases"]
    if {case["verdict"] for case in cases} - {"skip"} != {verdict}:
        raise SystemExit(f"Not every case ended in '{verdict}': {command}")
    return [case["seconds"] for case in cases if case["verdict"] == verdict]


def make_rows(build: Path) -> dict[str, Callable[[int], float]]:
    import peers  # Imports torch, which reads the variables that `main` sets.

    def in_cpp(name: str, ranks: int) -> float:
        return float(google_benchmark(build, f"{name}/ranks:{ranks}")["seconds"])

    def catalog(ranks: int) -> float:
        axes = ["--backend", "gloo", "--precision", "fp32", "--ranks", ranks]
        return statistics.median(run_cases(build, *axes, "--jobs", 1))

    def repeated(option: str, repeats: int, ranks: int) -> float:
        options = [option, "--ranks", ranks, "--repeat", repeats, "--jobs", 1]
        return sum(run_cases(build, SCENARIO, *options)) / repeats

    return {
        OURS: partial(in_cpp, "checked"),
        CATALOG: catalog,
        ADAPTER: partial(repeated, "--trainer=torch-ddp", 8),
        VIRTUAL: partial(repeated, "--backend=virtual", 20),
        BARE: partial(in_cpp, "bare_fork"),
        SPAWN: peers.spawn,
        FORK_SERVER: peers.fork_server,
        REUSED: peers.reused_workers,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--virtual", action="store_true", help="only that row, and the spawn")
    arguments = parser.parse_args()

    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    rows = make_rows(arguments.build.resolve())
    if arguments.virtual:
        rows = {name: rows[name] for name in (VIRTUAL, SPAWN)}
    rounds = [
        {(name, n): row(n) for n in RANKS for name, row in rows.items()}
        for _ in range(arguments.rounds)
    ]
    seconds = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}

    columns = "".join(f"{ranks:4} ranks" for ranks in RANKS)
    print(f"{'Milliseconds a case':72}{columns}")
    for name in rows:
        print(f"  {name:70}" + "".join(f"{1e3 * seconds[name, n]:10.0f}" for n in RANKS))
    print(f"\n{'Ratios':72}{columns}")
    for slow, fast, aim in RATIOS:
        if fast not in rows or slow not in rows:
            continue
        ratios = "".join(f"{seconds[slow, n] / seconds[fast, n]:10.1f}" for n in RANKS)
        print(f"  {f'{slow} / {fast}':70}{ratios}   {aim}")


if __name__ == "__main__":
    main()
