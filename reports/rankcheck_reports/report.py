"""Merges runs into the one report that the page and the summary both render."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Enum

from .changes import compare, take_baselines
from .entries import Change, Entry, group_by
from .hardware import Hardware, Suspect
from .results import Run
from .text import STANDINGS, count_of, spans

BASELINE = "the baseline"
EARLIER_RUNS = "the earlier runs"


class Conclusion(Enum):
    """Its words, and the standing whose sign and colour it shares."""

    PASSED = "Passed", "pass"
    FAILED = "Failed", "fail"
    NO_VERDICT = "No full verdict", "error"

    def __init__(self, words: str, standing: str) -> None:
        self.words = words
        self.standing = standing


@dataclass(frozen=True)
class Report:
    runs: list[Run]
    entries: list[Entry]  # The worst first.
    shortfalls: list[str]  # Why the cases are not the whole verdict.
    cautions: list[str]  # What else a reader should know.
    earlier: str | None  # What the changes are measured from.

    def counts(self) -> dict[str, int]:
        """By verdict, those that occur."""
        return Counter(entry.standing for entry in self.entries if not entry.absent)

    def changes(self) -> dict[Change, int]:
        counts = Counter(entry.change for entry in self.entries)
        return {change: counts[change] for change in Change}

    def conclusion(self) -> Conclusion:
        """The rule of a run's exit status, over all of the runs."""
        counts = self.counts()
        if "fail" in counts:
            return Conclusion.FAILED
        return Conclusion.NO_VERDICT if "error" in counts or self.shortfalls else Conclusion.PASSED

    def headline(self) -> str:
        conclusion = self.conclusion()
        return f"{STANDINGS[conclusion.standing].sign} {conclusion.words}"

    def tally(self) -> str:
        """For example "2 failed, 30 passed"."""
        counts = [f"{count:,} {STANDINGS[name].word}" for name, count in self.counts().items()]
        return ", ".join(counts) or "no cases"

    def tally_changes(self) -> str:
        return ", ".join(f"{count:,} {change}" for change, count in self.changes().items())

    def validations(self) -> list[tuple[Run, Hardware]]:
        """The runs of `validate`, those with suspects first."""
        found = [(run, run.results.hardware) for run in self.runs if run.results.hardware]
        return sorted(found, key=lambda pair: not pair[1].suspects)

    def suspects(self) -> list[Suspect]:
        return [suspect for _, hardware in self.validations() for suspect in hardware.suspects]

    def subject(self) -> dict[str, list[str]]:
        """What was run, and on what: the values of each label that has any."""
        cases = [entry.case for entry in self.entries if not entry.absent]
        results = [run.results for run in self.runs]
        backends = [each for result in results for each in result.environment.backends.values()]
        values: dict[str, list[str | None]] = {
            "command": [result.command for result in results],
            "trainer": [case.trainer for case in cases],
            "devices": [case.device_kind for case in cases],
            "torch": [backend.facts.get("torch") for backend in backends],
        }
        unique = {label: sorted({name for name in each if name}) for label, each in values.items()}
        return {label: names for label, names in unique.items() if names}


def _wholes(runs: list[Run]) -> list[list[Run]]:
    """Each run that has no shards alone, and the shards of each other one together."""

    def origin(run: Run) -> tuple[object, ...]:
        results = run.results
        if results.shard is None:
            return (run,)
        whose = [(case.trainer, case.seed) for case in results.cases[:1]]
        return results.command, results.shard.count, *whose

    groups = group_by(runs, origin)
    # A shard with no cases does not say whose it is, so it joins any whole that it fits.
    blank = {key: groups[key] for key in groups if any(key == other[:-1] for other in groups)}
    return [group + blank.get(key[:-1], []) for key, group in groups.items() if key not in blank]


def _shard_shortfalls(whole: list[Run]) -> list[str]:
    # By index, the ids of each matrix that was cut into these shards. A retry adds none.
    parts: dict[int, set[frozenset[str]]] = defaultdict(set)
    for run in whole:
        if run.results.shard is None:
            return []
        count = run.results.shard.count
        parts[run.results.shard.index].add(frozenset(case.id for case in run.results.cases))

    matrices = max(map(len, parts.values()))
    if missing := [index for index in range(1, count + 1) if len(parts[index]) < matrices]:
        noun, verb = ("shard", "is") if len(missing) == 1 else ("shards", "are")
        whose = " for one of the matrices" if matrices > 1 else ""
        return [f"{noun} {spans(missing)} of {count} {verb} missing{whose}"]
    ids = [id_ for each in parts.values() for part in each for id_ in part]
    if matrices == 1 and len(ids) > len(set(ids)):
        return ["the shards overlap, so they were cut from different matrices"]
    return []


def _find_shortfalls(runs: list[Run]) -> list[str]:
    """Each is told once, with the names of the runs that have it unless all do."""
    found: list[tuple[str, Run]] = []
    for run in runs:
        texts = run.results.shortfalls or (
            [] if run.results.complete else ["the run did not finish"]
        )
        found += [(text, run) for text in texts]
    for whole in _wholes(runs):
        texts = _shard_shortfalls(whole)
        judged = any(case.verdict != "skip" for run in whole for case in run.results.cases)
        if not (judged or texts or any(run in whole for _, run in found)):
            texts.append("no case was judged")
        found += [(text, run) for text in texts for run in whole]

    shortfalls = []
    for text, pairs in group_by(found, lambda pair: pair[0]).items():
        names = list(dict.fromkeys(run.name for _, run in pairs))
        shortfalls.append(text if len(names) == len(runs) else f"{text} (in {', '.join(names)})")
    return shortfalls


def _describe_copies(entries: list[Entry]) -> list[str]:
    """No result replaces another: a failure that a rerun did not repeat is still a failure."""
    groups = group_by(entries, lambda entry: (entry.case.id, entry.case.trainer, entry.case.seed))
    copied = [{entry.standing for entry in alike} for alike in groups.values() if len(alike) > 1]
    if not copied:
        return []
    text = f"{count_of(len(copied), 'case')} ran more than once, and every result counts"
    differing = sum(len(standings) > 1 for standings in copied)
    return [f"{text}; verdicts differ in {differing:,}" if differing else text]


def _describe_unmatched(runs: list[Run]) -> list[str]:
    """An entry is stale only if no run needed it."""
    places = [{entry.place for entry in run.results.unmatched_known} for run in runs]
    stale = ", ".join(sorted(set.intersection(*places)))
    return [f"no case had the known deviations at {stale}"] if stale else []


def _entries_of(runs: list[Run]) -> list[Entry]:
    return [Entry(case, run) for run in runs for case in run.results.cases]


def merge(runs: list[Run], earlier_runs: list[Run]) -> Report:
    entries = _entries_of(runs)
    cautions = _describe_copies(entries) + _describe_unmatched(runs)
    machines = [run.results.hardware for run in runs if run.results.hardware]
    cautions += dict.fromkeys(text for hardware in machines for text in hardware.cautions())
    earlier: str | None
    if earlier_runs:
        earlier = earlier_runs[0].name if len(earlier_runs) == 1 else EARLIER_RUNS
        entries += compare(entries, _entries_of(earlier_runs))
        cautions += [f"in the earlier results, {text}" for text in _find_shortfalls(earlier_runs)]
    else:
        earlier = BASELINE if any(run.results.baseline for run in runs) else None
        entries += take_baselines(runs, entries)

    changes: list[Change | None] = [*Change, None]

    def order(entry: Entry) -> tuple[int | str, ...]:
        case = entry.case
        place = (case.variant or "", case.strategy or "", case.backend, case.ranks, case.id)
        return entry.severity, changes.index(entry.change), case.scenario, *place

    return Report(runs, sorted(entries, key=order), _find_shortfalls(runs), cautions, earlier)
