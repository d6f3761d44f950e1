"""`--baseline`, `--shard`, `--repeat` and `--failed`, on a trainer that crashes when told to."""

import shlex
import shutil
from xml.etree import ElementTree

import pytest

SMALL = """\
format = 1
summary = "Two steps."
job = { epochs = 1, data = { samples_per_rank = 8 }, checkpoint = {} }
matrix = { backend = ["gloo"], ranks = [1, 2, 3] }

[faults.rank0-logger-name]
summary = "Only rank 0 knows the logger's name, so a second rank crashes."
fix = "Broadcast it."
shows = [{ where.ranks = "2..", check = "completion", kind = "crash", error = "Expected String" }]
"""

FILE = "it's small.toml"
BROKEN = ["run", FILE, "--fault=rank0-logger-name"]

FLAKY = """\
import runpy
from pathlib import Path

def train(session):
    tally = Path(__file__).with_name("tally")
    with tally.open("a") as file:
        file.write("x")
    if tally.stat().st_size == 2:
        print("second time unlucky")
        raise RuntimeError("a race")
    runpy.run_path({sound!r})["train"](session)
"""


@pytest.fixture(autouse=True)
def scenario(tmp_path):
    (tmp_path / FILE).write_text(SMALL)


def verdicts(run):
    return {case["ranks"]: case["verdict"] for case in run.cases}


def changes(run):
    baseline = run.results["baseline"]
    return {key: len(value) for key, value in baseline.items() if value and key != "files"}


def test_a_baseline_accepts_the_old_and_notices_the_new_and_the_lost(rankcheck):
    assert rankcheck(*BROKEN, "--ranks=1,2", "--out=old").status == 1

    same = rankcheck(*BROKEN, "--ranks=1,2", "--baseline=old/results.json")
    assert (same.status, verdicts(same)) == (0, {1: "pass", 2: "known"})
    assert ElementTree.parse(same.out / "junit.xml").getroot().get("failures") == "0"

    lost = rankcheck(*BROKEN, "--ranks=1", "--baseline=old")
    assert (lost.status, changes(lost)) == (125, {"no_longer_run": 1})
    assert "1 case of the baseline no longer ran" in lost.stderr

    for _ in range(2):  # In place, where the second try must not pass.
        worse = rankcheck(*BROKEN, "--baseline=old", "--out=old")
        assert (worse.status, changes(worse)) == (1, {"new": 1, "still_failing": 1})
    assert "Against the baseline: 1 new, 0 fixed, 1 still failing" in worse.stdout

    again = rankcheck("run", "--failed=old", "--baseline=old", "--out=old")
    assert (again.status, changes(again)) == (1, {"new": 1})


def test_shards_add_up_and_serve_as_a_baseline(rankcheck):
    shards = [
        rankcheck(*BROKEN, "--ranks=1,2,3", f"--shard={index}/2", f"--out=shards/{index}")
        for index in (1, 2)
    ]
    assert [verdicts(run) for run in shards] == [{1: "pass", 3: "fail"}, {2: "fail"}]
    assert [run.results["shortfalls"] for run in shards] == [[], []]
    assert shards[1].results["shard"] == {"index": 2, "count": 2}
    listed = rankcheck(*BROKEN, "--shard=2/2", "--list").stdout
    assert [line.split("\t")[0] for line in listed.splitlines()] == [shards[1].cases[0]["id"]]

    run = rankcheck(*BROKEN, "--shard=3/3", "--baseline=shards")
    assert (run.status, verdicts(run), changes(run)) == (0, {3: "known"}, {"still_failing": 1})
    assert len(rankcheck("run", "--failed=shards", "--list").stdout.splitlines()) == 2


def test_failures_run_again_as_they_ran(rankcheck, tmp_path):
    first = rankcheck(*BROKEN, "--seed=5")
    (tmp_path / "rankcheck.toml").write_text("format = 1\nrun = { seed = 9, ranks = [1] }")
    again = rankcheck("run", "--failed", first.out)
    assert (again.status, verdicts(again)) == (1, {2: "fail", 3: "fail"})
    assert [case["rerun"] for case in again.cases] == [
        case["rerun"] + " --no-config" for case in first.cases[1:]
    ]
    assert again.stdout.startswith("From the earlier run: --fault rank0-logger-name --seed 5\n")

    (line,) = rankcheck(
        "run", "--failed", first.out, "--ranks=3", "--seed=6", "--list"
    ).stdout.splitlines()
    assert "--ranks 3 --precision fp32 --seed 6" in line

    (tmp_path / FILE).unlink()
    moved = rankcheck("run", "--failed", first.out)
    assert (moved.status, verdicts(moved)) == (2, verdicts(again))
    assert "give one on the command line" in moved.stderr


def test_failures_run_again_from_another_folder_and_in_another_checkout(rankcheck, tmp_path):
    first = rankcheck(*BROKEN, "--ranks=2")
    (tmp_path / "below").mkdir()
    listed = rankcheck("run", "--failed", first.out, "--list", cwd=tmp_path / "below")
    assert str(tmp_path / FILE) in shlex.split(listed.stdout.split("\t")[1])

    (tmp_path / "below" / FILE).write_text(SMALL)
    shutil.copy(first.out / "results.json", tmp_path / "below/downloaded.json")
    listed = rankcheck("run", "--failed=downloaded.json", "--list", cwd=tmp_path / "below")
    assert str(tmp_path / "below" / FILE) in shlex.split(listed.stdout.split("\t")[1])


def test_one_failure_among_the_repeats_fails_the_case(rankcheck, tmp_path, pytestconfig):
    sound = str(pytestconfig.rootpath / "examples/python/plain_ddp.py")
    (tmp_path / "flaky.py").write_text(FLAKY.format(sound=sound))
    run = rankcheck(
        *("run", "gradient-sync", "--trainer=flaky.py", "--backend=gloo", "--ranks=1"),
        *("--strategy=ddp", "--precision=fp32", "--jobs=1", "--repeat=3"),
    )
    assert run.status == 1, run.output
    (case,) = [case for case in run.cases if case["verdict"] != "skip"]
    assert case["repeats"] == {"runs": 3, "failed": 1, "known": 0, "errors": 0}
    assert "second time unlucky" in case["log_tails"][0]
    assert case["rerun"].endswith("--repeat 3")
    assert "completion/crash (failed 1 of 3 runs)" in run.stdout

    # The trainer is sound from here on, and a folder with no failure is left as it is.
    fixed = rankcheck("run", "--failed", run.out, "--repeat=1")
    assert (fixed.status, fixed.cases[0]["trainer"]) == (0, case["trainer"])
    nothing = rankcheck("run", "--failed", run.out)
    assert (nothing.status, nothing.results) == (125, fixed.results)
    assert "no case went wrong" in nothing.stderr


def test_a_fault_that_comes_or_goes_is_a_change_to_the_same_cases(rankcheck):
    rankcheck(*BROKEN, "--ranks=2", "--out=broken")
    mended = rankcheck("run", FILE, "--ranks=2", "--baseline=broken", "--out=sound")
    assert (mended.status, changes(mended)) == (0, {"fixed": 1})
    again = rankcheck(*BROKEN, "--ranks=2", "--baseline=sound")
    assert (again.status, changes(again)) == (1, {"new": 1})


def test_a_rerun_in_place_keeps_the_failures_that_it_leaves_out(rankcheck):
    first = rankcheck(*BROKEN)
    narrowed = rankcheck("run", "--failed", first.out, "--ranks=2")
    assert verdicts(narrowed) == {2: "fail", 3: "fail"}


def test_a_rerun_does_not_make_up_for_what_the_earlier_run_lacked(rankcheck):
    first = rankcheck(*BROKEN, "--ranks=2")
    file = first.out / "results.json"
    file.write_text(file.read_text().replace('"shortfalls": []', '"shortfalls": ["interrupted"]'))
    assert rankcheck("run", "--failed", first.out).results["shortfalls"] == [
        "in the earlier run: interrupted"
    ]


def test_a_file_of_bare_keys_is_runs_and_its_baseline_can_be_left_out(rankcheck, tmp_path):
    (tmp_path / "rankcheck.toml").write_text(f'scenarios = ["{FILE}"]\nranks = 1\nbaseline = "old"')
    assert rankcheck("run").status == 2
    assert verdicts(rankcheck("run", "--no-baseline", "--out=old")) == {1: "pass"}
    assert rankcheck("run").status == 0


def test_a_run_removes_the_report_of_the_run_before_and_no_other_file(rankcheck):
    out = rankcheck("run", FILE, "--ranks=1").out
    assert rankcheck("report", out).status == 0
    (out / "summary.md").write_text("mine")
    rankcheck("run", FILE, "--ranks=1")
    assert not (out / "report.html").exists()
    assert (out / "summary.md").read_text() == "mine"


def test_a_folder_with_its_own_results_and_with_shards_is_ambiguous(rankcheck):
    for out in ("all", "all/1"):
        rankcheck("run", FILE, "--ranks=1", "--out", out)
    run = rankcheck("run", FILE, "--baseline=all")
    assert run.status == 2
    assert "there are both all/results.json and all/1/results.json" in run.stderr
