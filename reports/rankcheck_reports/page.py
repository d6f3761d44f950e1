"""report.html: one file that holds its data, its script and Plotly, and may fetch nothing.

The verdict is plain HTML. The cases are parcels of gzipped JSON, which the script unpacks as it
needs them: first an index with a line for each case, and the rest only when a case is opened.
"""

import gzip
import hashlib
import os
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from .entries import Entry, group_by
from .report import Report
from .text import STANDINGS, as_on_a_terminal, clipped, figure, printable

_FOLDER = Path(__file__).parent / "page"
_SCRIPTS = (
    *("dom.js", "filters.js", "overview.js", "plots.js"),
    *("errors.js", "hardware.js", "case.js", "main.js"),
)
_PARCEL_SIZE = 200
_LONGEST_REMARK = 300


def _pack(data: bytes) -> Markup:
    """Base64 has no character that means anything in HTML."""
    return Markup(b64encode(gzip.compress(data, compresslevel=4, mtime=0)).decode())


def _policy(scripts: list[str]) -> str:
    """Lets these scripts run and no other, and forbids every request. Plotly styles in line."""
    digests = (b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _index(report: Report) -> dict[str, object]:
    cases = [entry.case for entry in report.entries if not entry.absent]
    by_id = group_by(report.entries, lambda entry: entry.case.id)

    def line(entry: Entry) -> dict[str, object]:
        case, copies = entry.case, by_id[entry.case.id]
        twins = sum((c.case.trainer, c.case.seed) == (case.trainer, case.seed) for c in copies)
        axes = ("id", "scenario", "variant", "trainer", "strategy", "backend", "ranks", "precision")
        return {axis: getattr(case, axis) for axis in (*axes, "fault")} | {
            "seed": None if case.seed is None else str(case.seed),  # JavaScript would round it.
            "run": entry.run.name,
            "copy": copies.index(entry) + 1 if len(copies) > 1 else None,
            "twice": twins > 1,
            "verdict": entry.standing,
            "change": entry.change,
            "kinds": case.kinds(),
            "remark": clipped(entry.remark(), _LONGEST_REMARK),
        }

    return {
        "standings": {name: standing._asdict() for name, standing in STANDINGS.items()},
        "varies": {
            "trainer": len({case.trainer for case in cases}) > 1,
            "seed": len({case.seed for case in cases}) > 1,
        },
        "parcel_size": _PARCEL_SIZE,
        "cases": [line(entry) for entry in report.entries],
    }


def _logs_link(entry: Entry, folder: Path) -> str | None:
    """Relative, so that it holds in a CI system's archive too."""
    if entry.case.logs is None or not os.path.isdir(
        logs := entry.run.file.parent / entry.case.logs
    ):
        return None
    return f"./{quote(os.fsencode(os.path.relpath(logs.resolve(), folder)))}/"


def _in_full(entry: Entry, folder: Path) -> dict[str, object]:
    rate = entry.rate()
    return msgspec.structs.asdict(entry.case) | {
        "notes": [*entry.notes, *([f"{rate.capitalize()}."] if rate else [])],
        "method": entry.case.notes,
        "log_tails": [as_on_a_terminal(tail) for tail in entry.case.log_tails],
        "logs_link": _logs_link(entry, folder),
    }


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


def render_page(report: Report, folder: Path) -> str:
    """`folder` is where the page will be."""
    folder = folder.resolve()
    script = "\n".join((_FOLDER / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    scripts = [script]
    parcels = {"index": _pack(msgspec.json.encode(_index(report)))}
    for number, start in enumerate(range(0, len(report.entries), _PARCEL_SIZE)):
        cases = [_in_full(entry, folder) for entry in report.entries[start : start + _PARCEL_SIZE]]
        parcels[f"cases-{number}"] = _pack(msgspec.json.encode(cases))
    has_steps = any(entry.case.exhibits and entry.case.exhibits.steps for entry in report.entries)
    if has_steps or any(hardware.curves() for _, hardware in report.validations()):
        scripts.append(get_plotlyjs())
        parcels["plotly"] = _pack(scripts[-1].encode())

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["figure"] = figure
    return environment.get_template("page.html").render(
        report=report,
        standings=STANDINGS,
        policy=Markup(_policy(scripts)),
        script=Markup(script),
        parcels=parcels,
    )
