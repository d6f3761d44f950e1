"""results.json, as docs/files.md describes it. Keys that a later version adds are passed over."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from .hardware import Hardware
from .text import printable

FORMAT = 1
_MOST_SHARDS = 1 << 16
_MOST_BYTES = 1 << 30

Verdict = Literal["fail", "error", "known", "pass", "skip"]


class UsageError(Exception):
    """A bad file or folder: the user can mend it."""


class Finding(Struct):
    check: str
    kind: str
    message: str
    rank: int | None = None
    step: int | None = None
    tensor: str | None = None
    detail: str = ""
    likely: str = ""
    expected: float | None = None
    observed: float | None = None
    tolerance: float | None = None
    source: str | None = None

    @property
    def name(self) -> str:
        return f"{self.check}/{self.kind}"


class StepFigures(Struct):
    step: int
    skipped: bool = False
    loss: float | None = None
    oracle_loss: float | None = None
    gradient_error: float | None = None
    gradient_tolerance: float | None = None


class Lineup(Struct):
    first: int
    mismatch: int
    ranks: list[int]
    calls: list[list[str]]


class ErrorMap(Struct):
    tensors: list[str]
    ratios: list[list[float | None]]


class Exhibits(Struct):
    steps: list[StepFigures] = field(default_factory=list)
    collectives: Lineup | None = None
    errors: ErrorMap | None = None


class Repeats(Struct):
    runs: int
    failed: int
    known: int
    errors: int


class Case(Struct):
    id: str
    scenario: str
    trainer: str
    backend: str
    ranks: int
    verdict: Verdict
    findings: list[Finding]
    variant: str | None = None
    strategy: str | None = None
    precision: str | None = None
    fault: str | None = None
    fault_must: str | None = None
    seed: int | None = None
    device_kind: str | None = None
    shared_gpus: bool = False
    reason: str | None = None
    caught_by: list[str] = field(default_factory=list)
    seconds: float | None = None
    rerun: str = ""
    logs: str | None = None
    known: dict[str, str] = field(default_factory=dict)
    judged: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repeats: Repeats | None = None
    exhibits: Exhibits | None = None
    log_tails: list[str] = field(default_factory=list)

    def kinds(self) -> list[str]:
        """Each "check/kind" of its findings, once."""
        return list(dict.fromkeys(finding.name for finding in self.findings))

    def leading_findings(self) -> list[Finding]:
        """Those that gave it its verdict: the known ones only if it has no others."""
        return [each for each in self.findings if each.name not in self.known] or self.findings


class Backend(Struct):
    absent: str | None = None
    gpus: int | None = None
    facts: dict[str, str] = field(default_factory=dict)


class Environment(Struct):
    rankcheck: str = ""
    host: str = ""
    system: str = ""
    backends: dict[str, Backend] = field(default_factory=dict)


class Shard(Struct):
    index: Annotated[int, Meta(ge=1, le=_MOST_SHARDS)]
    count: Annotated[int, Meta(ge=1, le=_MOST_SHARDS)]


class UnmatchedEntry(Struct):
    place: str


class CaseKind(Struct):
    id: str
    check: str
    kind: str


class LostCase(Struct):
    id: str
    reason: str


class Baseline(Struct):
    new: list[CaseKind]
    fixed: list[CaseKind]
    still_failing: list[CaseKind]
    no_longer_run: list[LostCase]


class Results(Struct):
    cases: list[Case]
    command: str = "run"
    complete: bool = True
    shortfalls: list[str] = field(default_factory=list)
    unmatched_known: list[UnmatchedEntry] = field(default_factory=list)
    seconds: float = 0
    environment: Environment = field(default_factory=Environment)
    shard: Shard | None = None
    baseline: Baseline | None = None
    hardware: Hardware | None = None


class _Heading(Struct):
    """What every format has."""

    tool: object = None
    format: object = None


@dataclass(frozen=True, eq=False)
class Run:
    """One results.json."""

    file: Path
    name: str
    results: Results


def _read_at_most(file: Path) -> bytearray:
    """The command has refused a file that is too long, but a pipe has no size to go by."""
    data = bytearray()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            data += block
            if len(data) > _MOST_BYTES:
                raise UsageError(f"{file} is too long: the limit is {_MOST_BYTES} bytes")
    return data


def _read(file: Path) -> Results:
    try:
        data = _read_at_most(file)
        text = data.decode(json.detect_encoding(data))
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.tool not in (None, "rankcheck") or heading.format is None:
            raise UsageError(f"{file} does not hold rankcheck's results")
        if heading.format != FORMAT:
            raise UsageError(
                f"{file} has format {heading.format!r}, and this rankcheck reads format {FORMAT};"
                " report with the version that wrote it"
            )
        return msgspec.json.decode(text, type=Results)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    except msgspec.ValidationError as error:
        raise UsageError(f"{file} does not hold rankcheck's results: {error}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{file} is cut off, or is not JSON: {error}") from error


def _names(files: list[Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart. The rest is the user's own affair."""
    paths = [file.resolve() for file in files]
    paths = [path.parent if path.name == "results.json" else path for path in paths]
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [printable(str(Path(*path.parts[-depth:]))) for path in paths]


def read_runs(files: Iterable[Path], copies: Mapping[Path, Path]) -> list[Run]:
    """A file that is named twice, or a copy of another, counts once.

    `copies` has, for a file with credentials in it, the one without them that is read instead.
    """
    found: dict[Path, Results] = {}
    for file in files:
        results = _read(copies.get(file, file))
        if results not in found.values():
            found[file] = results
    return [
        Run(file, name, found[file]) for file, name in zip(found, _names(list(found)), strict=True)
    ]
