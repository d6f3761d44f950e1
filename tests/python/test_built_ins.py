"""Each built-in trainer has the findings of its known file and no others, and the guide works."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
FRAMEWORKS = ["lightning", "accelerate", "transformers"]

# Between them: clipping, a schedule, accumulation, both models, metrics, checkpoints and resumes.
SCENARIOS = ["cpu-metric-all-reduce", "scaled-loss"]
DP_SCENARIOS = ["non-scalar-dp-loss", "rank-specific-state"]


@pytest.mark.parametrize("trainer", ["torch-ddp", "torch-dp", "torch-fsdp2", *FRAMEWORKS])
def test_a_built_in_trainer(rankcheck, trainer):
    if trainer in FRAMEWORKS and not find_spec(trainer):
        pytest.skip(f"{trainer} is not installed; `make frameworks` installs it")
    is_dp = trainer == "torch-dp"
    backends = ["gloo", "virtual"]
    run = rankcheck(
        *("run", *(DP_SCENARIOS if is_dp else SCENARIOS), "--trainer", trainer, "--known", trainer),
        *("--strategy", "dp" if is_dp else "ddp", "--precision", "fp32,fp16"),
        *("--backend", ",".join(backends), "--ranks", 2, "--jobs", 1),
    )
    assert run.status == 0, run.output
    ran = [case for case in run.cases if case["verdict"] != "skip"]
    assert {case["backend"] for case in ran} == set(backends)
    judged = {check for case in ran for check in case["judged"]}
    assert judged >= {"loss", "gradient", "update", "placement", "metrics", "checkpoint", "resume"}


@pytest.mark.parametrize("trainer", ["torch-ddp", "torch-fsdp2"])
def test_the_optional_features_of_the_plain_loop(rankcheck, trainer):
    scenario = Path(__file__).with_name("all-at-once.toml")
    options = ("--backend", "virtual", "--ranks", 2, "--jobs", 1)
    run = rankcheck("run", scenario, "--trainer", trainer, *options)
    assert [case["verdict"] for case in run.cases] == ["pass", "pass"], run.output


@pytest.mark.parametrize(
    ("trainer", "bugs"),
    [
        (
            "lightning",
            {"last-window": "scaled", "metric-key-order": "wrong", "resume-order": "order"},
        ),
        ("accelerate", {"resume-order": "order"}),
    ],
)
def test_the_bugs_that_a_framework_still_has_are_found(rankcheck, trainer, bugs):
    if not find_spec(trainer):
        pytest.skip(f"{trainer} is not installed; `make frameworks` installs it")
    options = ("--trainer", trainer, "--known", trainer, "--backend=gloo", "--ranks=2", "--jobs=1")
    run = rankcheck("run", *bugs, *options)
    assert run.status == 0, run.output
    found = {(case["scenario"], each["kind"]) for case in run.cases for each in case["findings"]}
    assert found == set(bugs.items())


def test_the_guide_shows_the_example():
    guide = (REPOSITORY / "docs/trainers.md").read_text()
    assert (REPOSITORY / "examples/python/plain_ddp.py").read_text() in guide


def guide_commands():
    guide = (REPOSITORY / "docs/trainers.md").read_text()
    commands = re.findall(r"^rankcheck (run .*examples/python.*)$", guide, re.MULTILINE)
    assert len(commands) == len(list((REPOSITORY / "examples/python").glob("*.py")))
    return commands


@pytest.mark.parametrize("command", guide_commands())
def test_a_command_of_the_guide(rankcheck, tmp_path, command):
    run = rankcheck(*shlex.split(command), "--jobs", 1, "--out", tmp_path, cwd=REPOSITORY)
    assert run.status == 0, run.output
    assert {case["verdict"] for case in run.cases} <= {"pass", "skip"}
