"""Writes the report's files into a folder that may hold the user's own."""

import os
import zlib
from pathlib import Path

from .results import UsageError

PAGE = "report.html"
SUMMARY = "summary.md"

# The first line of both files. The last has a checksum, by which a later run or report knows that
# nobody has edited the file (harness/results/old_reports.cpp).
MARK = "<!-- Written by rankcheck report. -->\n"


def _sealed(content: bytes) -> bytes:
    return content + b"<!-- rankcheck checksum: %08x -->\n" % zlib.crc32(content)


def _is_ours(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        if (start := stream.read(len(MARK))) != MARK.encode():
            return False
        content = start + stream.read()
    return content == _sealed(content[: -len(_sealed(b""))])


def _replace(file: Path, text: str) -> None:
    """In one step, so that a full disk or an interruption leaves no half of a file."""
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.write_bytes(_sealed(text.encode()))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_files(folder: Path, texts: dict[str, str]) -> None:
    """Writes none of them if one would replace a file that rankcheck did not write."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in (folder / name for name in texts):
            if os.path.lexists(file) and not _is_ours(file):
                raise UsageError(
                    f"{file} is not as rankcheck wrote it; move it, or pass another --out"
                )
        for name, text in texts.items():
            _replace(folder / name, MARK + text.removesuffix("\n") + "\n")
    except OSError as error:
        raise UsageError(
            f"cannot write the report to {folder}: {error.strerror}; pass another --out"
        ) from error
