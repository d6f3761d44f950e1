"""A case as a report lists it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from .results import Case, Finding, Run
from .text import STANDINGS, count_of, spans

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

_SEVERITY = {standing: index for index, standing in enumerate(STANDINGS)}


class Change(StrEnum):
    NEW = "new"
    GONE = "gone"
    STILL_FAILING = "still failing"
    FIXED = "fixed"


@dataclass(eq=False)
class Entry:
    case: Case
    run: Run
    absent: bool = False  # Only the earlier run has it.
    change: Change | None = None
    notes: list[str] = field(default_factory=list)  # What has changed, a sentence each.

    @property
    def standing(self) -> str:
        """Its verdict, or "absent"."""
        return "absent" if self.absent else self.case.verdict

    @property
    def severity(self) -> int:
        """The worst is the least."""
        return _SEVERITY[self.standing]

    def rate(self) -> str:
        """How often it went wrong under --repeat, or "" if it never did."""
        repeats = self.case.repeats
        if repeats is None:
            return ""
        counts = {
            "failed": repeats.failed,
            "in error in": repeats.errors,
            "known in": repeats.known,
        }
        parts = [f"{words} {count}" for words, count in counts.items() if count]
        return f"{', '.join(parts)} of {count_of(repeats.runs, 'run')}" if parts else ""

    def remark(self) -> str:
        """One line on why it stands as it does."""
        case = self.case
        if self.absent:
            text = self.notes[0]
        elif case.reason and case.verdict != "known":
            text = case.reason
        elif case.fault_must == "hide":
            text = "hidden, as it must be"
        elif case.fault_must:
            text = f"caught by {', '.join(case.caught_by)}"
        elif case.findings:
            first = case.leading_findings()[0]
            text = f"{first.check}: {sentence(first, case)}"
        else:
            text = ""
        return "; ".join(filter(None, [self.rate(), text.partition("\n")[0]]))


def sentence(finding: Finding, case: Case) -> str:
    """Its place and its message, with every rank of which the case says the same."""
    wording = (finding.name, finding.step, finding.tensor, finding.message)
    ranks = {
        other.rank
        for other in case.findings
        if other.rank is not None
        and (other.name, other.step, other.tensor, other.message) == wording
    }
    place = [] if finding.step is None else [f"step {finding.step}"]
    if ranks:
        place.append(f"{'rank' if len(ranks) == 1 else 'ranks'} {spans(ranks)}")
    return ", ".join([*place, finding.message])


def group_by(items: Iterable[Item], key_of: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In the order in which the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key_of(item)].append(item)
    return dict(groups)
