"""What the command asks of one run, as harness/commands/compare/runs.h has it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# "own": the script's. "reference": those of the one rank, as copies or slices. "dealt": the ranks
# trade rows of the plain run's. "rotated": each rank moves the same rows within its own batch.
Inputs = Literal["own", "reference", "dealt", "rotated"]


@dataclass(frozen=True)
class Settings:
    folder: Path  # This run's.
    reference: Path | None  # That of the run on one rank, unless this is it or there is none.
    plain: Path | None  # That of the ranks' run on their own inputs, once there is one.
    inputs: Inputs
    # False between two commits, which have one layout and one seed. Then dropout stays on, and
    # each module's inputs and outputs are recorded.
    changes_layout: bool
    shares_coins: bool  # On its own inputs, it still takes the reference's single random numbers.
    seed: int
    attempt: int  # A second one takes other weights, where rounding falls otherwise.
    nudge: float  # By how much of itself each weight is moved, to measure the rounding.
    sharded: list[tuple[str, int]]  # Patterns of names, with the axis that each is cut along.

    @property
    def saves_weights(self) -> bool:
        return self.changes_layout and self.reference is None

    def salt(self, step: int) -> int:
        return (self.attempt << 20) + step + 2


def read_settings(folder: str, given: dict[str, Any]) -> Settings:
    fields = {key: value for key, value in given.items() if key != "recorder"}
    fields |= {key: fields[key] and Path(fields[key]) for key in ("reference", "plain")}
    return Settings(Path(folder), **fields)
