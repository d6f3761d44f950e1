"""What the command asks of one run, as harness/commands/compare/resume.cpp has it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """An update is a step of the optimizers that follow one set of backward passes."""

    recorder: str
    seed: int
    # How many updates come before the first that is recorded. None until a run has found that out:
    # that run then goes on until it has saved a checkpoint.
    first_update: int | None
    updates: int  # How many to record before the run stops.
    most_steps: int  # To wait for a checkpoint.
    needs_optimizer: bool  # Weights that are saved without an optimizer are no checkpoint.
    checkpoint_files: list[str]  # Those that a restart is to read.
    nudge: float  # By how much of itself each weight is moved ahead of the first update.
