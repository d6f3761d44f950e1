"""summary.md: the report as a comment on a pull request.

All text from the results goes into code spans and code blocks. There alone does nothing in it
become markup, a link, a mention or a reference to an issue.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable

from .entries import Change, Entry, group_by, sentence
from .report import BASELINE, EARLIER_RUNS, Report
from .stacks import split_stack
from .text import STANDINGS, clipped, count_of, printable

# GitHub takes 65,536 characters in a comment. Counting bytes errs on the safe side, and the rest is
# for a line that the user's CI adds.
_MOST_BYTES = 60_000
_MOST_NOTICES = 8
_MOST_ROWS = 30
_MOST_GROUPS = 20
_MOST_KINDS = 6
_MOST_FRAMES = 6
_LONGEST_NAME = 80
_LONGEST_LINE = 400


def _ticks(text: str, fewest: int) -> str:
    """More backticks than `text` has in a row."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str, longest: int = _LONGEST_NAME) -> str:
    text = clipped(" ".join(printable(text).split()), longest) or " "
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _block(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{printable(text)}\n{ticks}"


def _row(cells: Iterable[str]) -> str:
    """A table is split at its pipes even within code spans."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def _bullets(lines: list[str], most: int) -> str:
    return "\n".join(f"- {line}" for line in _at_most(lines, most))


def _heading(report: Report) -> list[str]:
    blocks = [f"## rankcheck: {report.headline()}", f"**{report.tally()}**"]
    subject = [
        f"{label} {', '.join(_at_most([_code(value) for value in values], 4))}"
        for label, values in report.subject().items()
    ]
    blocks[-1] += "".join(f" · {part}" for part in subject)
    if report.earlier:
        is_ours = report.earlier in (BASELINE, EARLIER_RUNS)
        earlier = report.earlier if is_ours else _code(report.earlier)
        blocks.append(f"Against {earlier}: **{report.tally_changes()}**")
    notices = [
        f"**Suspect:** {_code(f'{each.part} {each.name}', _LONGEST_LINE)}"
        f" for {_code(', '.join(each.kinds), _LONGEST_LINE)}"
        for each in report.suspects()
    ]
    notices += [f"**Incomplete:** {_code(text, _LONGEST_LINE)}" for text in report.shortfalls]
    notices += [f"Note: {_code(text, _LONGEST_LINE)}" for text in report.cautions]
    return [*blocks, _bullets(notices, _MOST_NOTICES)]


def _cell(entries: list[Entry]) -> str:
    """The worst standing and its count, as on the page."""
    if not entries:
        return ""
    worst = entries[0].standing
    count = Counter(entry.standing for entry in entries)[worst]
    text = STANDINGS[worst].sign
    if len(entries) > 1:
        text += f" {count}/{len(entries)}" if count < len(entries) else f" {count}"
    return f"**{text}**" if worst in ("fail", "error") else text


def _matrix(report: Report) -> list[str]:
    """The rows of the scenarios that need a reader."""
    placed = [entry for entry in report.entries if entry.case.backend]
    scenarios = group_by(placed, lambda entry: entry.case.scenario)
    shown = [name for name, each in scenarios.items() if each[0].standing not in ("pass", "skip")]
    shown = shown[:_MOST_ROWS]
    if not shown:
        return []
    columns = sorted({(e.case.backend, e.case.ranks) for name in shown for e in scenarios[name]})
    heads = [f"{_code(backend)} x{ranks}" for backend, ranks in columns]
    rows = [_row(["Scenario", *heads]), _row(["---", *[":-:"] * len(columns)])]
    for name in shown:
        cells = group_by(scenarios[name], lambda entry: (entry.case.backend, entry.case.ranks))
        rows.append(_row([_code(name), *(_cell(cells.get(column, [])) for column in columns)]))

    signs = dict.fromkeys(entry.standing for entry in placed if entry.case.scenario in shown)
    legend = ", ".join(f"{STANDINGS[name].sign} {STANDINGS[name].word}" for name in signs) + "."
    if others := len(scenarios) - len(shown):
        legend += f" Not shown: {count_of(others, 'other scenario')}."
    return ["\n".join(rows) + f"\n\n{legend}"]


def _labelled(label: str, text: str) -> str:
    """As on the console."""
    most = _MOST_FRAMES if label == "stack" else 4
    lines = [clipped(line, _LONGEST_LINE) for line in _at_most(text.strip().split("\n"), most)]
    margin = f"{clipped(label, _LONGEST_NAME)}:".ljust(12) + " "
    return margin + textwrap.indent("\n".join(lines), " " * len(margin)).lstrip(" ")


def _describe(entry: Entry) -> str:
    case = entry.case
    parts = [("case", case.id), ("repeats", entry.rate()), ("reason", case.reason or "")]
    by_kind = group_by(case.leading_findings(), lambda finding: finding.name)
    firsts = [alike[0] for alike in by_kind.values()][:_MOST_KINDS]
    for finding in firsts:
        detail, frames = split_stack(finding)
        parts.append((finding.check, f"{sentence(finding, case)}\n{detail}"))
        parts.append(("stack", "\n".join(frames)))
        parts.append(("source", finding.source or ""))
    parts.append(
        ("likely", "\n".join(dict.fromkeys(each.likely for each in firsts if each.likely)))
    )
    lines = [_labelled(label, text) for label, text in parts if text]
    # A command that is cut short would run something else.
    if 0 < len(case.rerun) <= 10 * _LONGEST_LINE:
        lines.append(f"{'rerun:':<13}{case.rerun}")
    return "\n".join(lines)


def _failures(report: Report) -> list[tuple[str, int]]:
    """For each group of cases that went wrong alike: its first in full, and how many it has."""

    def likeness(entry: Entry) -> tuple[object, ...]:
        case = entry.case
        kinds = frozenset(finding.name for finding in case.leading_findings())
        return entry.standing, entry.change, case.scenario, case.trainer, case.fault, kinds

    wrong = [entry for entry in report.entries if entry.standing in ("fail", "error")]
    blocks = []
    for alike in list(group_by(wrong, likeness).values())[:_MOST_GROUPS]:
        first, case = alike[0], alike[0].case
        standing = STANDINGS[first.standing]
        names = [_code(name) for name in (case.scenario, case.trainer, case.fault) if name]
        title = f"**{standing.sign} {count_of(len(alike), 'case')} {standing.word}**"
        title += f" ({first.change}): " if first.change else ": "
        blocks.append((f"{title}{' '.join(names)}\n\n{_block(_describe(first))}", len(alike)))
    return blocks


def _changed(report: Report, change: Change) -> str:
    lines = [
        f"{_code(entry.case.id, 2 * _LONGEST_NAME)} {_code(' '.join(entry.notes), _LONGEST_LINE)}"
        for entry in report.entries
        if entry.change == change
    ]
    return f"**{change.capitalize()}**\n\n{_bullets(lines, _MOST_NOTICES)}" if lines else ""


def render_summary(report: Report) -> str:
    """Blocks are left out whole once they do not fit, so no table or code block is cut open."""
    blocks: list[str] = []

    def add(block: str) -> bool:
        fits = sum(len(each.encode()) + 2 for each in (*blocks, block)) <= _MOST_BYTES
        if block and fits:
            blocks.append(block)
        return fits

    for block in (*_heading(report), *_matrix(report), _changed(report, Change.GONE)):
        add(block)
    counts = report.counts()
    untold = counts.get("fail", 0) + counts.get("error", 0)
    for block, cases in _failures(report):
        untold -= cases if add(block) else 0
    if untold:
        blocks.append(f"`report.html` has {count_of(untold, 'more case')} that went wrong.")
    add(_changed(report, Change.FIXED))
    return "\n\n".join(blocks) + "\n"
