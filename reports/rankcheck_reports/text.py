"""Wording that the page and the summary share."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Standing(NamedTuple):
    sign: str
    word: str


# The verdicts, from the one that most needs a reader. A case of the earlier run alone is `absent`.
STANDINGS = {
    "fail": Standing("✕", "failed"),
    "error": Standing("!", "in error"),
    "absent": Standing("∅", "not run"),
    "known": Standing("≈", "known"),
    "pass": Standing("✓", "passed"),
    "skip": Standing("\N{EN DASH}", "skipped"),
}

_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def printable(text: str) -> str:
    """Spells out the characters that would hide text, or reorder what is around them."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_on_a_terminal(log: str) -> str:
    """A log without its colours, and with only the last state of each progress bar."""
    lines = _TERMINAL_SEQUENCE.sub("", log).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def figure(value: float) -> str:
    """To three digits, or as a whole number if it has more."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spans(numbers: Iterable[int]) -> str:
    """For example "0-3, 6"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
