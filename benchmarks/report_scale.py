"""Measures a report of many cases: writing it, its size, and using it in headless Chromium.

    build/bin/python benchmarks/report_scale.py [--cases 10000] [--failed 3000]

It needs what `make test` installs. The results are made up, with random figures and logs, so that
they compress no better than real ones.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import count, islice, product
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

POINTS = list(
    product(("gloo", "virtual"), (1, 2, 3, 4, 8), ("ddp", "dp"), ("fp32", "fp16", "bf16"))
)


def failure(ranks: int, chance: random.Random) -> dict[str, object]:
    """A finding on each rank, 20 steps, and logs as long as results.json keeps them."""
    factor = chance.uniform(2, 8)
    message = f"head.weight is {factor:.2f} times the expected gradient"
    figures = ("loss", "oracle_loss", "gradient_error", "gradient_tolerance")

    def log() -> str:
        line = "[trainer] step {} loss {:.6f} grad_norm {:.6f} samples/s {:.1f} memory {:.3f} GiB\n"
        return "".join(
            line.format(step, *(chance.random() for _ in range(4))) for step in range(20)
        )

    return {
        "verdict": "fail",
        "findings": [
            {"check": "gradient", "kind": "scaled", "rank": rank, "step": 3, "message": message}
            for rank in range(ranks)
        ],
        "exhibits": {
            "steps": [{"step": n} | {name: chance.random() for name in figures} for n in range(20)]
        },
        "log_tails": [log() for _ in range(ranks)],
    }


def make_results(cases: int, failed: int) -> dict[str, object]:
    chance = random.Random(0)
    failing = set(chance.sample(range(cases), failed))
    matrix = ((f"scenario-{number}", point) for number in count() for point in POINTS)
    results = [
        {
            "id": f"{scenario}.{strategy}.{backend}.{ranks}.{precision}",
            "scenario": scenario,
            "trainer": "reference",
            "strategy": strategy,
            "backend": backend,
            "ranks": ranks,
            "precision": precision,
            "verdict": "pass",
            "seconds": chance.random(),
            "rerun": f"rankcheck run {scenario} --backend {backend} --ranks {ranks}",
            "findings": [],
        }
        | (failure(ranks, chance) if index in failing else {})
        for index, (scenario, (backend, ranks, strategy, precision)) in enumerate(
            islice(matrix, cases)
        )
    ]
    return {"tool": "rankcheck", "format": 1, "command": "run", "complete": True, "cases": results}


def use(page: Page, file: Path) -> dict[str, tuple[float, float]]:
    """For each action, its wall seconds and the CPU seconds of the page's process."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def cpu_seconds() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "ProcessTime"))

    def timed(action: Callable[[], object], done: str) -> tuple[float, float]:
        cpu, start = cpu_seconds(), time.perf_counter()
        action()
        page.wait_for_selector(done, timeout=120_000)
        page.evaluate("new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))")
        return time.perf_counter() - start, cpu_seconds() - cpu

    plots = "figure:last-child .legend"
    return {
        "load the first screen": timed(lambda: page.goto(file.as_uri()), "#list li"),
        "filter": timed(lambda: page.select_option("[name=verdict]", "fail"), "select.set"),
        "open the first case": timed(lambda: page.keyboard.press("j"), plots),
        "open the next": timed(
            lambda: page.keyboard.press("j"), f"dialog:has(#previous:enabled) {plots}"
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures a report of many cases.")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--failed", type=int, default=3_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", default="build/bin/rankcheck")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        results = make_results(arguments.cases, arguments.failed)
        (folder / "results.json").write_text(json.dumps(results))
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = playwright.chromium.launch(executable_path=program)
        rounds = []
        for _ in range(arguments.rounds):
            before, start = os.times(), time.perf_counter()
            command = [arguments.command, "report", folder]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            writing = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
            with browser.new_context(offline=True) as context:
                rounds.append({"write": writing} | use(context.new_page(), folder / "report.html"))

        for file in ("results.json", "report.html", "summary.md"):
            print(f"{file:<24}{(folder / file).stat().st_size / 1e6:8.3f} MB")
        for action in rounds[0]:
            wall, cpu = (statistics.median(each[action][i] for each in rounds) for i in (0, 1))
            print(f"{action:<24}{wall:8.2f} s wall {cpu:6.2f} s CPU")


if __name__ == "__main__":
    main()
