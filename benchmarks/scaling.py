"""Measures how time and memory grow, and how soon a hang is diagnosed.

    build/bin/python benchmarks/scaling.py [--build DIR]

Memory is the peak of the proportional set size, summed over all of a run's processes, so a page
that forked ranks share counts once.
"""

import argparse
import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from case_cost import SCENARIO, google_benchmark, run_cases

DEADLOCKS = Path(__file__).resolve().parents[1] / "tests/python/deadlocks.py"
SAMPLING_S = 0.25


def descendants(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):  # It has ended.
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def pss_mib(pid: int) -> float:
    with contextlib.suppress(OSError):
        if found := re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M):
            return int(found[1]) / 1024
    return 0


def show(what: str, seconds: Callable[[], float]) -> None:
    peak_mib = 0.0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(seconds)
        while not running.done():
            peak_mib = max(peak_mib, sum(map(pss_mib, descendants(os.getpid()))))
            time.sleep(SAMPLING_S)
    print(f"  {what:28}{running.result():8.2f} s{peak_mib:8.0f} MiB", flush=True)


def write_scenarios(folder: Path, count: int) -> list[Path]:
    """Each has about as many cases as the catalog. They are tiny, to show the cost around them."""
    variants = "".join(f"[variants.v{index}]\n" for index in range(500))
    files = [folder / f"tiny-{index}.toml" for index in range(count)]
    for file in files:
        job = "job = { epochs = 1, data = { samples_per_rank = 4 } }"
        file.write_text(f'format = 1\nsummary = "One step."\n{job}\n{variants}')
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    build = parser.parse_args().build.resolve()

    def one_case(name: str) -> Callable[[], float]:
        return lambda: float(google_benchmark(build, name)["seconds"])

    def whole_run(*options: object) -> Callable[[], float]:
        def run() -> float:
            start = time.perf_counter()
            run_cases(build, *options)
            return time.perf_counter() - start

        return run

    print("One case at 2 ranks")
    show("20 steps, 1,410 parameters", one_case("checked/ranks:2"))
    for steps in (200, 2000):
        show(f"{steps:,} steps", one_case(f"longer/steps:{steps}"))
    show("13,890 parameters", one_case("wider<112>"))
    show("139,842 parameters", one_case("wider<368>"))
    print("A whole run")
    show("the catalog", whole_run())
    for count in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            files = write_scenarios(Path(folder), count)
            show(f"{500 * count:,} cases", whole_run(*files, "--ranks", 1, "--backend", "gloo"))
    widest = ["--ranks", 64, "--backend", "virtual", "--timeout", 600]
    show("64 virtual ranks", whole_run(SCENARIO, *widest))

    print("From the start of a Python case to the verdict on its hang")
    for seed, hang in enumerate(("a mismatch", "groups in crossed order", "two receives")):
        options = ["--trainer", DEADLOCKS, "--ranks", 2, "--seed", seed]
        (seconds,) = run_cases(build, SCENARIO, *options, verdict="fail")
        print(f"  {hang:28}{seconds:8.2f} s")


if __name__ == "__main__":
    main()
