"""`compare --resume` and `--resume-with`, from the command to the verdict."""

import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WITH_PATH = ("--resume-with", "python plain.py {checkpoint}")


@pytest.fixture
def compare(rankcheck, build, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(build / "bin"), prepend=":")

    def run(script, *options, ranks=1, **env):
        name = Path(shutil.copy(HERE / script, tmp_path)).name
        done = rankcheck("compare", "--ranks", ranks, *options, "--", "python", name, env=env)
        assert {each.name for each in tmp_path.iterdir()} == {name, "rankcheck-results"}
        return done

    return run


def findings(run):
    return {f"{each['check']}/{each['kind']}": each for each in run.cases[0]["findings"]}


def words(run):
    return " ".join(run.output.split())


def test_an_unseeded_script_that_restores_everything_passes(compare):
    run = compare("resuming/plain.py", *WITH_PATH, ranks=2)
    assert run.status == 0, run.output


def test_each_lost_part_is_named(compare):
    run = compare("resuming/plain.py", *WITH_PATH, LOSE="average scheduler scaler")
    found = findings(run)
    assert set(found) == {"resume/weights", "resume/learning-rate", "resume/loss-scale"}, run.output
    assert found["resume/weights"]["tensor"] == "Sequential.0.weight"
    assert found["resume/weights"]["step"] == 3
    assert "StepLR has lost its place" in found["resume/learning-rate"]["message"]


def test_an_average_that_is_in_no_model_must_come_back_too(compare):
    run = compare("resuming/plain.py", *WITH_PATH, LOSE="shadows")
    assert set(findings(run)) == {"resume/weights"}, run.output
    assert findings(run)["resume/weights"]["tensor"].startswith("the average of ")


def test_dropout_needs_its_generator_back(compare):
    run = compare("resuming/plain.py", *WITH_PATH, LOSE="generator")
    assert set(findings(run)) == {"resume/random-state"}, run.output


def test_a_sharded_optimizer_that_loads_into_no_state_is_found(compare):
    run = compare("reports/resume_sharded.py", "--resume", VARIANT="bad")
    assert set(findings(run)) == {"resume/optimizer-state"}, run.output
    assert "get_optimizer_state_dict" in run.output


@pytest.mark.parametrize(
    ("options", "env", "reason"),
    [
        (["--resume"], {}, "did not resume: it saved my run/last.pt before step 3"),
        ([*WITH_PATH, "--steps", 2], {}, "no checkpoint in 2 steps"),
        (WITH_PATH, {"STEPS": 3}, "saves only after the last of its 3 steps"),
    ],
)
def test_with_no_resume_to_judge_there_is_no_verdict(compare, options, env, reason):
    run = compare("resuming/plain.py", *options, **env)
    assert run.status == 125, run.output
    assert reason in words(run)
