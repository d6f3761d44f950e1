"""`run` and `reproduce`, on a few small cases."""

import json
import os
import pty
import shlex
import signal
import subprocess
from xml.etree import ElementTree

import pytest

SMALL = """\
format = 1
summary = "Two steps on two ranks."
job = { epochs = 1, data = { samples_per_rank = 8 }, checkpoint = {} }
matrix = { backend = ["gloo"], ranks = [1, 2] }
"""

FAULT = """
[faults.rank0-logger-name]
summary = "Only rank 0 knows the logger's name."
fix = "Broadcast it."
"""

CRASH = 'check = "completion", kind = "crash", error = "Expected String"'


@pytest.fixture
def scenario(tmp_path):
    def write(text=SMALL, name="small.toml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return write


def verdicts(run):
    return {case["id"]: case["verdict"] for case in run.cases}


def junit_totals(run):
    root = ElementTree.parse(run.out / "junit.xml").getroot()
    totals = [int(root.get(key)) for key in ("tests", "failures", "errors")]
    return [*totals, sum(int(suite.get("skipped")) for suite in root)]


def test_a_sound_run_passes_and_records_what_ran(rankcheck, scenario):
    run = rankcheck(
        "run",
        *("--ranks", "2, 1", "--backend", "virtual", "--backend", "gloo", scenario()),
        env={"A_SECRET": "hunter2"},
    )
    assert run.status == 0, run.output
    assert list(verdicts(run).items()) == [
        (f"small.ddp.{backend}.{ranks}.fp32", "pass")
        for backend in ("gloo", "virtual")
        for ranks in (1, 2)
    ]
    assert [case["device_kind"] for case in run.cases] == ["cpu", "cpu", "virtual", "virtual"]
    assert all("gradient" in case["judged"] for case in run.cases)
    assert (run.results["format"], run.results["complete"]) == (1, True)
    assert "hunter2" not in json.dumps(run.results)
    assert junit_totals(run) == [4, 0, 0, 0]
    assert run.stdout.count("\nPASS ") == 4
    assert not {"\x1b", "\r"} & set(run.output)


def test_a_failure_keeps_its_logs_and_its_rerun_command_works(rankcheck, scenario, tmp_path):
    file = scenario(
        SMALL + "variants.only = {}" + FAULT + f"shows = [{{ {CRASH} }}]", "l'été $x.toml"
    )
    run = rankcheck("run", file, "--fault", "rank0-logger-name", "--seed", 5)
    assert run.status == 1, run.output
    passed, failed = run.cases
    assert (passed["verdict"], passed["logs"], failed["verdict"]) == ("pass", None, "fail")
    assert list((run.out / failed["logs"]).rglob("*.log"))
    assert (passed["exhibits"], passed["log_tails"], len(failed["log_tails"])) == (None, [], 2)
    assert set(failed["exhibits"]) == {"steps", "collectives", "errors"}
    assert junit_totals(run) == [2, 1, 0, 0]

    printed = next(line for line in run.stdout.splitlines() if "rerun:" in line).split(":", 1)[1]
    assert shlex.split(printed)[1:] == shlex.split(failed["rerun"])[1:]
    elsewhere = tmp_path / "another checkout"
    elsewhere.mkdir()
    (elsewhere / file).write_bytes((tmp_path / file).read_bytes())
    assert str(tmp_path) not in failed["rerun"]
    assert subprocess.call(["sh", "-c", printed], cwd=elsewhere, timeout=600) == 1
    (again,) = json.loads((elsewhere / "rankcheck-results/results.json").read_bytes())["cases"]
    assert (again["id"], again["seed"]) == (failed["id"], 5)

    (run.out / "notes.txt").write_text("mine")
    assert rankcheck("run", file, "--ranks", 1).status == 0
    assert not (run.out / failed["logs"]).exists()
    assert (run.out / "notes.txt").read_text() == "mine"


def test_every_run_of_a_case_can_be_kept_apart(rankcheck, scenario, tmp_path):
    run = rankcheck("run", scenario(), "--ranks=2", "--repeat=2", env={"RANKCHECK_KEEP": "kept"})
    assert run.status == 0, run.output
    kept = sorted(file.parts[-3] for file in tmp_path.glob("kept/*/main/rank-1.trace"))
    assert kept == ["small.ddp.gloo.2.fp32", "small.ddp.gloo.2.fp32-2"]


def test_the_time_that_a_disruption_takes_is_not_the_trainers(rankcheck, scenario):
    slow = 'job = { disruption = { kind = "slow-rank", step = 0, seconds = 4 }, '
    run = rankcheck("run", scenario(SMALL.replace("job = { ", slow)), "--ranks=2", "--timeout=3")
    assert run.status == 0, run.output


def test_reproduce_passes_a_fault_that_shows_and_hides_where_it_must(rankcheck, scenario):
    rules = f"""
        shows = [{{ where.ranks = "2..", on_ranks = "1..", {CRASH} }}]
        hides = [{{ where.ranks = [1] }}]"""
    run = rankcheck("reproduce", scenario(SMALL + FAULT + rules))
    assert run.status == 0, run.output
    assert [(case["ranks"], case["fault_must"], case["verdict"]) for case in run.cases] == [
        (1, None, "pass"),
        (1, "hide", "pass"),
        (2, None, "pass"),
        (2, "show", "pass"),
    ]
    assert run.cases[3]["findings"][0]["rank"] == 1
    assert "caught by completion/crash" in run.stdout
    last_row = run.stdout.splitlines()[-1].split()
    assert last_row == ["small", "rank0-logger-name", "ok", "1/1", "1/1", "completion/crash"]


def test_reproduce_fails_a_scenario_that_has_it_backwards(rankcheck, scenario):
    rules = f"shows = [{{ where.ranks = [1], {CRASH} }}]\nhides = [{{ where.ranks = [2] }}]"
    run = rankcheck("reproduce", scenario(SMALL + FAULT + rules))
    assert run.status == 1, run.output
    assert [case["reason"] for case in run.cases if case["verdict"] == "fail"] == [
        "the fault escaped: there is no completion/crash finding",
        "the fault showed where it must hide",
    ]
    assert run.cases[1]["rerun"].startswith("rankcheck reproduce ")


def test_a_fault_that_no_executable_has_is_bad_input(rankcheck, scenario):
    text = SMALL + FAULT.replace("rank0-logger-name", "imagined") + f"shows = [{{ {CRASH} }}]"
    run = rankcheck("run", scenario(text), "--fault", "imagined")
    assert run.status == 2
    assert "unknown fault 'imagined'" in run.stderr


def test_an_absent_backend_is_left_out_unless_asked_for(rankcheck, scenario):
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    file = scenario(SMALL.replace('["gloo"]', '["gloo", "nccl"]'))
    run = rankcheck("run", file, "--ranks", 1, env=no_gpu)
    assert (run.status, list(verdicts(run).values())) == (0, ["pass"])
    assert "absent: nccl" in run.stdout
    assert run.results["environment"]["backends"]["nccl"]["absent"]

    run = rankcheck("run", file, "--ranks", 1, "--backend", "gloo,nccl", env=no_gpu)
    assert (run.status, list(verdicts(run).values())) == (125, ["pass", "skip"])
    assert "no case ran on nccl" in run.stderr
    assert junit_totals(run) == [3, 0, 1, 1]


def test_a_trainer_is_named_by_its_path(rankcheck, scenario, build, tmp_path):
    trainer = tmp_path / "my trainer"
    trainer.symlink_to(build / "libexec/rankcheck-reference")
    run = rankcheck("run", scenario(), "--ranks", 1, "--trainer", "./my trainer")
    assert run.status == 0, run.output
    assert shlex.split(run.cases[0]["rerun"])[-2:] == ["--trainer", "./my trainer"]


def test_an_executable_that_does_nothing_gives_no_verdict(rankcheck, scenario):
    run = rankcheck("run", scenario(), "--trainer", "/bin/true")
    assert (run.status, run.cases, run.results["complete"]) == (125, [], False)
    assert "before it could serve any case" in run.stderr
    assert junit_totals(run) == [1, 0, 1, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_finished_cases(build, scenario, tmp_path, number):
    file = scenario(SMALL + "variants = { short = {}, long = { epochs = 5000 } }")
    command = [build / "bin/rankcheck", "run", file, "--jobs", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("PASS"))
            process.send_signal(number)
            assert process.wait(timeout=120) == 128 + number
        finally:
            process.kill()
    results = json.loads((tmp_path / "rankcheck-results/results.json").read_bytes())
    assert not results["complete"]
    assert {(case["variant"], case["verdict"]) for case in results["cases"]} == {("short", "pass")}


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_progress_and_colour(build, scenario, tmp_path, no_color, coloured):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader:
        with os.fdopen(terminal, "wb") as writer:
            process = subprocess.Popen(
                [build / "bin/rankcheck", "run", scenario(), "--ranks", "1"],
                cwd=tmp_path,
                env=os.environ | {"TERM": "xterm", "NO_COLOR": no_color},
                stdout=writer,
            )
        shown = b""
        while b"Results:" not in shown:
            shown += reader.read(4096)
        assert process.wait(timeout=120) == 0
    assert b"] 1/1 " in shown
    assert (b"\x1b[1;32mPASS" in shown) == coloured


def test_reproduce_gives_no_verdict_where_no_fault_would_run(rankcheck):
    run = rankcheck("reproduce", "non-scalar-dp-loss", "--precision=bf16-weights")
    assert run.status == 125
    assert "nothing to reproduce" in run.stderr


@pytest.mark.parametrize(
    "point",
    [
        "fp16-gradient-buckets --variant=text --strategy=ddp --ranks=4 --precision=fp16-weights",
        "sync-batch-norm --variant=uneven --precision=bf16",
    ],
)
def test_faults_near_the_rounding_show_on_a_seed_that_is_unkind_to_them(rankcheck, point):
    run = rankcheck("reproduce", *point.split(), "--backend=gloo", "--seed=55103")
    assert run.status == 0, run.output


def test_another_seed_on_an_overloaded_machine_gives_no_false_alarm_and_no_escape(rankcheck):
    """A sample of ci/seeds."""
    jobs = min(4 * len(os.sched_getaffinity(0)), 16)
    axes = ["--backend=gloo,virtual", "--ranks=3"]
    run = rankcheck("reproduce", "founding", *axes, "--seed=2", "--jobs", jobs)
    assert run.status == 0, run.output
    assert {case["fault_must"] for case in run.cases} == {None, "show", "hide"}
