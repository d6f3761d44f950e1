"""Runs the catalog on the built-in Python trainers, and updates the table in docs/conformance.md.

Cells that are not run stay as they are. It exits 1 if a trainer has a finding that its known file
lacks, an entry there that nothing matches, or a case in error.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/conformance.md"
BEGIN, END = "<!-- ci/conformance writes from here -->", "<!-- to here -->"


@dataclass(frozen=True)
class Column:
    """How one trainer is run and shown."""

    framework: str = "torch"  # The fact that gives its version.
    options: tuple[str, ...] = ("--ranks", "2")
    scenarios: tuple[str, ...] = ()  # All, if there are none.
    if_not_run: str = "not run"


TRAINERS = {
    "torch-ddp": Column(),
    # The scenarios' own strategies would leave it out of most.
    "torch-dp": Column(options=("--ranks", "2", "--strategy", "dp")),
    "torch-fsdp2": Column(),
    # A split model needs the ranks of its layout.
    "torch-parallel": Column(options=(), scenarios=("model-parallel",), if_not_run="as torch-ddp"),
    "lightning": Column("lightning"),
    "accelerate": Column("accelerate"),
    "transformers": Column("transformers"),
}
PASSED_ON = ("jobs", "timeout")


# By trainer, and then by the first cell of the row.
Table = dict[str, dict[str, str]]


def run(trainer: str, arguments: list[str], build: Path) -> tuple[bool, Any]:
    out = build / "conformance" / trainer
    command = [str(build / "bin/rankcheck"), "run", *arguments, "--out", str(out)]
    command += ["--trainer", trainer, "--known", trainer, "--backend", "virtual"]
    command += TRAINERS[trainer].options
    (out / "results.json").unlink(missing_ok=True)
    status = subprocess.run(command, stdout=sys.stderr, check=False).returncode
    if not (out / "results.json").exists():
        sys.exit(f"{trainer} has no results, so its column is left as it is.")
    results = json.loads((out / "results.json").read_bytes())
    if not results["complete"] or not results["cases"]:
        sys.exit(f"{trainer} did not run to the end, so its column is left as it is.")
    all_skipped = all(case["verdict"] == "skip" for case in results["cases"])
    return (status == 0 or all_skipped) and not results["unmatched_known"], results


def cell(cases: list[Any]) -> str:
    verdicts = {case["verdict"] for case in cases} - {"skip"}
    findings = {f"{each['check']}/{each['kind']}" for case in cases for each in case["findings"]}
    marks = [f"**{verdict}**" for verdict in ("fail", "error") if verdict in verdicts]
    return "<br>".join([*marks, *sorted(findings)]) or ("pass" if verdicts else "skip")


def column(trainer: str, results: Any) -> dict[str, str]:
    cases = results["cases"]
    cells = {
        scenario: cell([case for case in cases if case["scenario"] == scenario])
        for scenario in {case["scenario"] for case in cases}
    }
    facts = results["environment"]["backends"]["virtual"]["facts"]
    return cells | {"Version": facts[TRAINERS[trainer].framework]}


def parse(text: str) -> Table:
    (_, *trainers), _, *rows = (
        [each.strip(" `") for each in line.split("|")[1:-1]] for line in text.strip().splitlines()
    )
    return {name: {row[0]: row[i] for row in rows} for i, name in enumerate(trainers, 1)}


def render(table: Table, scenarios: list[str]) -> str:
    def cells(key: str) -> list[str]:
        return [table.get(name, {}).get(key, each.if_not_run) for name, each in TRAINERS.items()]

    rows = [
        ["Scenario", *(f"`{trainer}`" for trainer in TRAINERS)],
        ["---"] * (len(TRAINERS) + 1),
        ["Version", *cells("Version")],
        *([f"`{scenario}`", *cells(scenario)] for scenario in sorted(scenarios)),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def update_page(trainer: str, cells: dict[str, str], catalog: list[str]) -> None:
    head, rest = PAGE.read_text().split(BEGIN)
    text, tail = rest.split(END)
    table = parse(text)
    table.setdefault(trainer, {}).update(cells)
    PAGE.write_text(f"{head}{BEGIN}\n\n{render(table, catalog)}\n\n{END}{tail}")


def main() -> int:
    parser = argparse.ArgumentParser("ci/conformance", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("scenarios", nargs="*", help="scenarios or families (default: all)")
    for option in PASSED_ON:
        parser.add_argument(f"--{option}", help="as for `rankcheck run`")
    parser.add_argument(
        "--trainer", action="append", choices=TRAINERS, help="may be repeated (default: all)"
    )
    arguments = parser.parse_args()
    listing = subprocess.check_output([arguments.build / "bin/rankcheck", "list", "--json"])
    catalog = [scenario["name"] for scenario in json.loads(listing)]
    options = [f"--{name}={value}" for name in PASSED_ON if (value := getattr(arguments, name))]
    failed = []
    for trainer in arguments.trainer or TRAINERS:
        scenarios = arguments.scenarios or TRAINERS[trainer].scenarios
        passed, results = run(trainer, [*scenarios, *options], arguments.build)
        update_page(trainer, column(trainer, results), catalog)
        if not passed:
            failed.append(trainer)
    print(f"Failed: {', '.join(failed)}" if failed else "Every finding is known.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
