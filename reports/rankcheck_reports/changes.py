"""Marks what has changed since an earlier run, by the rules of `--baseline`."""

from collections.abc import Hashable, Iterable

from .entries import Change, Entry, group_by
from .results import Case, CaseKind, Run, UsageError
from .text import STANDINGS

_FAILING = ("fail", "known")


def _list_kinds(new: Iterable[str], still: Iterable[str], fixed: Iterable[str]) -> list[str]:
    lists = {"New": ", ".join(new), "As before": ", ".join(still), "Fixed": ", ".join(fixed)}
    return [f"{label}: {kinds}." for label, kinds in lists.items() if kinds]


def _mark(entry: Entry, old: Case | None) -> None:
    now = entry.case
    if old is None or old.verdict == "skip":
        if now.verdict == "fail":
            entry.change = Change.NEW
            entry.notes = ["The earlier run did not judge this case."]
        return

    # Under `reproduce` a fault's findings are due, so the verdicts alone are compared.
    had, has = ([], []) if now.fault_must else (old.kinds(), now.kinds())
    new = [kind for kind in has if kind not in had and kind not in now.known]
    still = [kind for kind in has if kind in had]
    vanished = [kind for kind in had if kind not in has]
    fixed = [kind for kind in vanished if kind.partition("/")[0] in now.judged]
    unproven = [kind for kind in vanished if kind not in fixed]
    if now.verdict == "known":  # An accepted crash may have come before the evidence did.
        unproven += [check for check in old.judged if check not in now.judged]

    if now.verdict == "fail" and (new or old.verdict not in _FAILING):
        entry.change = Change.NEW
    elif unproven or now.verdict == "skip" or (now.verdict == "error" and old.verdict != "error"):
        entry.change = Change.GONE
    elif still or now.verdict == "fail":
        entry.change = Change.STILL_FAILING
    elif now.verdict == "pass" and old.verdict in _FAILING:
        entry.change = Change.FIXED
    else:
        return
    entry.notes = [f"Earlier {STANDINGS[old.verdict].word}, now {STANDINGS[now.verdict].word}."]
    entry.notes += _list_kinds(new, still, fixed)
    if unproven:
        entry.notes.append(f"No evidence now for: {', '.join(unproven)}.")


def compare(entries: list[Entry], earlier: list[Entry]) -> list[Entry]:
    """Marks `entries`, and returns the earlier cases that they lack.

    Cases are matched by id, so that one trainer, fault or seed can be set against another. Where a
    side has several trainers or faults, or a case at several seeds, those must match too.
    """
    commands = [{entry.run.results.command for entry in side} for side in (earlier, entries)]
    if all(commands) and set.isdisjoint(*commands):
        before, after = (min(each) for each in commands)
        raise UsageError(f"--compare: those are results of `{before}`, and these of `{after}`")

    by_trainer = by_seed = by_fault = False
    for side in (earlier, entries):
        cases = [entry.case for entry in side]
        by_trainer |= len({case.trainer for case in cases}) > 1
        by_fault |= len({case.fault for case in cases}) > 1
        seeded = {(case.id, case.trainer, case.seed) for case in cases}
        by_seed |= len(seeded) > len({(case.id, case.trainer) for case in cases})

    def key_of(entry: Entry) -> Hashable:
        case = entry.case
        command = entry.run.results.command
        place = case.id if by_fault or not case.fault else case.id.removesuffix(f".{case.fault}")
        return command, place, by_trainer and case.trainer, by_seed and case.seed

    worst = {
        key: min(alike, key=lambda entry: (entry.standing == "error", entry.severity))
        for key, alike in group_by(earlier, key_of).items()
    }
    for entry in entries:
        old = worst.get(key_of(entry))
        _mark(entry, old.case if old else None)

    present = set(map(key_of, entries))
    lost = [old for key, old in worst.items() if key not in present and old.standing != "skip"]
    for old in lost:
        old.notes = [f"Earlier {STANDINGS[old.standing].word}, now not run."]
        old.absent, old.change = True, Change.GONE
    return lost


def _kinds_by_id(listed: list[CaseKind]) -> dict[str, list[str]]:
    groups = group_by(listed, lambda each: each.id)
    return {id_: [f"{each.check}/{each.kind}" for each in alike] for id_, alike in groups.items()}


def _mark_baseline(run: Run, entries: list[Entry]) -> dict[str, str]:
    """Returns why each case is gone that the run has no entry for, by id."""
    baseline = run.results.baseline
    if baseline is None:
        return {}
    tables = [_kinds_by_id(each) for each in (baseline.new, baseline.still_failing, baseline.fixed)]
    lost = {each.id: each.reason for each in baseline.no_longer_run}
    for entry in entries:
        new, still, fixed = (table.get(entry.case.id, []) for table in tables)
        reason = lost.pop(entry.case.id, None)
        entry.notes = _list_kinds(new, still, fixed)
        if reason is not None:
            entry.notes.append(f"Gone since the baseline: {reason}.")
        if new:
            entry.change = Change.NEW
        elif reason is not None:
            entry.change = Change.GONE
        elif still:
            entry.change = Change.STILL_FAILING
        elif fixed:
            entry.change = Change.FIXED
    return lost


def take_baselines(runs: list[Run], entries: list[Entry]) -> list[Entry]:
    """Marks `entries` as their runs' own baselines did, and returns the cases that are gone.

    The results have only the id of such a case, so it has no place in the matrix.
    """
    by_run = group_by(entries, lambda entry: entry.run)
    gone: dict[str, Entry] = {}  # Every shard lists them.
    for run in runs:
        for id_, reason in _mark_baseline(run, by_run.get(run, [])).items():
            case = Case(id_, id_, trainer="", backend="", ranks=0, verdict="skip", findings=[])
            notes = [f"Gone since the baseline: {reason}."]
            gone[id_] = Entry(case, run, absent=True, change=Change.GONE, notes=notes)
    return list(gone.values())
