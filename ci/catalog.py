#!/usr/bin/env python3
"""Rewrites the tables of docs/catalog.md from the scenario files. A test keeps the two equal."""

import re
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/catalog.md"
BEGIN, END = "<!-- ci/catalog.py writes from here -->", "<!-- to here -->"


def link(source: str) -> str:
    if report := re.match(r"https://github\.com/[^/]+/([^/]+)/(?:issues|pull)/(\d+)", source):
        return f"[{report[1]} #{report[2]}]({report[0]})"
    return source.partition("\n")[0]


def scenario_rows(file: Path, scenario: dict[str, Any]) -> list[list[str]]:
    """One for the scenario, and one beneath it for each fault."""
    name = f"[**{file.stem}**](../{file.relative_to(ROOT)})"
    rows = [[name, f"**{scenario['summary']}**", "", link(scenario["source"])]]
    for name, fault in scenario["faults"].items():
        findings = dict.fromkeys(f"`{each['check']}/{each['kind']}`" for each in fault["shows"])
        rows.append(
            [f"`{name}`", fault["summary"], ", ".join(findings), link(fault.get("source", ""))]
        )
    return rows


def tables() -> str:
    scenarios = {file: tomllib.loads(file.read_text()) for file in ROOT.glob("scenarios/*/*.toml")}
    faults = [fault for scenario in scenarios.values() for fault in scenario["faults"].values()]
    loud = [
        fault
        for fault in faults
        if any(
            each["check"] == "collectives" or each["kind"] in ("crash", "hang", "timeout")
            for each in fault["shows"]
        )
    ]
    lines = [
        f"The catalog has {len(scenarios)} scenarios and {len(faults)} faults. {len(loud)} of the "
        f"faults crash or hang. The other {len(faults) - len(loud)} are silent."
    ]
    for family in sorted(
        {file.parent.name for file in scenarios}, key=lambda n: (n != "founding", n)
    ):
        rows = [["Scenario, fault", "What goes wrong", "Caught by", "Source"], ["---"] * 4]
        for file in sorted(file for file in scenarios if file.parent.name == family):
            rows += scenario_rows(file, scenarios[file])
        lines += ["", f"## {family}", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines)


def page() -> str:
    head, rest = PAGE.read_text().split(BEGIN)
    return f"{head}{BEGIN}\n\n{tables()}\n\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    PAGE.write_text(page())
