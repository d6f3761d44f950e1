"""What `rankcheck report` becomes once it has found the results (harness/commands/report.cpp)."""

import argparse
import shlex
import signal
import sys
import traceback
from pathlib import Path

from .text import printable

_BAD_INPUT = 2
_NO_VERDICT = 125
_REQUIREMENTS = Path(__file__).resolve().parent.parent / "requirements.txt"


def _fail(message: str, status: int) -> int:
    print(f"rankcheck: {printable(message)}", file=sys.stderr)
    return status


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="rankcheck report")
    parser.add_argument("--results", type=Path, action="append", required=True)
    parser.add_argument("--compare", type=Path, action="append", default=[])
    parser.add_argument("--copy", action="append", default=[], metavar="COPY:FILE")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args(words)

    try:
        from .output import PAGE, SUMMARY, write_files
        from .page import render_page
        from .report import merge
        from .results import UsageError, read_runs
        from .summary import render_summary
    except ModuleNotFoundError as error:
        install = shlex.join([sys.executable, "-m", "pip", "install", "-r", str(_REQUIREMENTS)])
        message = f"reports need the Python package {error.name}; install it with\n  {install}"
        return _fail(message, _NO_VERDICT)

    try:
        pairs = (each.split(":", 1) for each in arguments.copy)
        copies = {Path(file): Path(copy) for copy, file in pairs}
        report = merge(read_runs(arguments.results, copies), read_runs(arguments.compare, copies))
        texts = {PAGE: render_page(report, arguments.out), SUMMARY: render_summary(report)}
        write_files(arguments.out, texts)
    except UsageError as error:
        return _fail(str(error), _BAD_INPUT)

    lines = [f"{report.conclusion().words}: {report.tally()}"]
    if report.earlier:
        lines.append(f"  against {report.earlier}: {report.tally_changes()}")
    lines += [f"  incomplete: {text}" for text in report.shortfalls]
    lines += [f"  note: {text}" for text in report.cautions]
    lines.append(f"Wrote {arguments.out / PAGE} and {arguments.out / SUMMARY}")
    print(printable("\n".join(lines)))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception:  # Python's own status, 1, would say that a case failed.
        traceback.print_exc()
        sys.exit(_NO_VERDICT)
