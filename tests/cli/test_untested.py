"""A gate that did not test what it was asked to must not be green."""

import subprocess

import pytest

SMALL = ["--backend=gloo", "--ranks=2"]
NOTE = "tests rankcheck's own reference trainer, and none of your code"


@pytest.fixture
def plain(pytestconfig):
    """A trainer with no optional feature."""
    return pytestconfig.rootpath / "examples/python/plain_ddp.py"


def test_a_named_scenario_that_is_skipped_leaves_no_verdict(rankcheck, plain):
    run = rankcheck("run", "sampler-epoch", "lost-shuffle", "data", "--trainer", plain, *SMALL)
    assert run.status == 125, run.output
    assert run.results["shortfalls"] == [
        "no case of sampler-epoch ran: the trainer does not support custom-sampler"
    ]


def test_so_does_one_that_another_option_leaves_out(rankcheck):
    run = rankcheck("run", "buffer-broadcast", "lost-shuffle", "--variant=even", *SMALL)
    assert run.status == 125, run.output
    assert "no case of lost-shuffle ran" in run.stderr


def test_a_scenario_that_another_shard_runs_is_not_missed(rankcheck):
    run = rankcheck("run", "sampler-epoch", "lost-shuffle", "--shard=1/2", *SMALL)
    assert (run.status, len(run.cases)) == (0, 1), run.output


def test_reproduce_must_try_a_fault_of_each_named_scenario(rankcheck):
    run = rankcheck("reproduce", "sampler-epoch", "broken-tie", "--backend=gloo", "--ranks=1")
    assert run.status == 125, run.output
    assert "no fault of broken-tie was tried" in run.stderr


def test_a_run_of_the_default_trainer_says_so_first_and_last(rankcheck):
    one_case = [*SMALL, "--shard=1/1000"]
    lines = rankcheck("run", *one_case).stdout.splitlines()
    assert lines[0] == lines[-1]
    assert "no rankcheck.toml was found" in lines[0]
    assert NOTE in lines[0]
    assert NOTE not in rankcheck("run", "--trainer=reference", *one_case).stdout


def test_a_bare_run_below_a_file_that_it_cannot_use_is_refused(rankcheck, tmp_path):
    (tmp_path / "rankcheck.toml").write_text('trainer = "mine.py"')
    (tmp_path / "src").mkdir()
    run = rankcheck("run", cwd=tmp_path / "src")
    assert (run.status, run.results) == (2, None)
    assert "../rankcheck.toml is not used" in run.stderr


@pytest.mark.parametrize("arguments", [["--trainer=later.py"], []])
def test_git_bisect_run_skips_a_commit_that_cannot_be_tested(build, rankcheck, tmp_path, arguments):
    def git(*words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
        command = ["git", *identity, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    git("init")
    for message in ("good", "neither the trainer nor the settings exist yet", "bad"):
        assert git("commit", "--allow-empty", "-m", message).returncode == 0
    git("bisect", "start", "HEAD", "HEAD~2")
    git("bisect", "run", build / "bin/rankcheck", "run", *arguments)
    assert "git bisect skip" in git("bisect", "log").stdout
    assert rankcheck("run", "--trainer=later.py").status == 2
