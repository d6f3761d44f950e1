"""A trainer that crashes, hangs or does nothing never passes, and leaves nothing behind."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest


@pytest.fixture
def run_with(rankcheck, misbehaving, scenario, tmp_path):
    def run(misdeed, *options, backend="gloo"):
        return rankcheck(
            *("run", scenario, "--trainer", misbehaving, "--backend", backend, "--ranks", "3"),
            *options,
            env={"MISDEED": misdeed, "ASLEEP_FILE": tmp_path / "asleep"},
        )

    return run


def findings(run, check):
    return [finding for finding in run.cases[0]["findings"] if finding["check"] == check]


@pytest.mark.parametrize("backend", ["gloo", "virtual"])
@pytest.mark.parametrize(
    ("misdeed", "kind", "words"),
    [("segfault", "crash", "signal 11"), ("exit", "early-exit", "status 0")],
)
def test_a_rank_that_dies_is_blamed_alone(run_with, misdeed, kind, words, backend):
    run = run_with(misdeed, backend=backend)
    assert run.status == 1
    [finding] = findings(run, "completion")
    assert (finding["kind"], finding["rank"]) == (kind, 1)
    assert words in finding["message"]
    assert "last words" in finding["detail"]


def test_a_hang_is_seen_without_the_timeout_and_says_who_waits_for_whom(run_with):
    run = run_with("leave", "--timeout", "86400")
    assert run.status == 1
    [finding] = findings(run, "completion")
    assert finding["kind"] == "hang"
    assert "ranks 0, 2: waiting in collective 0" in finding["detail"]
    assert "for rank 1" in finding["detail"]


def test_after_a_loss_nobody_is_left_waiting_for_a_rank_that_returned(abused, swallowed_loss):
    assert abused.start_command(*swallowed_loss).wait(timeout=300) == 1, abused.processes.output()
    [finding] = abused.results()["cases"][0]["findings"]
    assert (finding["kind"], finding["rank"]) == ("false-success", 1)
    assert abused.leftovers() == []


def test_a_rank_that_sleeps_is_stopped_at_the_deadline(run_with):
    run = run_with("sleep", "--timeout", "2")
    assert run.status == 1
    assert [finding["kind"] for finding in findings(run, "completion")] == ["timeout"]


@pytest.mark.parametrize(
    ("misdeed", "words"), [("idle", "no optimizer step"), ("kill-server", "died of signal 9")]
)
def test_without_evidence_there_is_no_verdict(run_with, misdeed, words):
    run = run_with(misdeed)
    assert (run.status, run.cases[0]["verdict"]) == (125, "error")
    assert words in run.cases[0]["reason"]


def test_an_error_of_any_length_leaves_short_results(run_with):
    run = run_with("throw-at-length")
    assert [finding["kind"] for finding in findings(run, "completion")] == ["crash"]
    assert (run.out / "results.json").stat().st_size + len(run.output) < 2**20


def test_the_probe_sees_who_writes_a_file(run_with):
    found = {
        finding["kind"]: finding for finding in findings(run_with("shared-file"), "checkpoint")
    }
    assert found["several-writers"]["message"] == "notes was written by ranks 0 to 2"


def listening_addresses(pids):
    sockets = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sockets.add(str(descriptor.readlink()))
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    listening = "0A"
    return {
        row[1].split(":")[0]
        for row in rows
        if row[3] == listening and f"socket:[{row[9]}]" in sockets
    }


@pytest.mark.parametrize(
    ("backend", "ending"), [("gloo", signal.SIGTERM), ("virtual", signal.SIGKILL)]
)
def test_a_run_listens_on_loopback_alone_and_takes_its_processes_with_it(
    build, processes, misbehaving, scenario, tmp_path, backend, ending
):
    asleep = tmp_path / "asleep"
    command = processes.start(
        *(build / "bin/rankcheck", "run", scenario, "--trainer", misbehaving),
        *("--backend", backend, "--ranks", "2"),
        MISDEED="sleep",
        ASLEEP_FILE=asleep,
        TMPDIR=tmp_path,
    )
    processes.wait_until(asleep.exists)
    assert listening_addresses(processes.alive()) == {"0100007F"}
    command.send_signal(ending)
    processes.wait_until(lambda: not processes.alive())


def test_a_killed_run_has_saved_its_finished_cases(
    build, processes, misbehaving, scenario, tmp_path
):
    command = processes.start(
        *(build / "bin/rankcheck", "run", scenario, "--trainer", misbehaving),
        *("--backend=gloo", "--ranks=1,2", "--timeout=86400"),
        MISDEED="sleep",
        ASLEEP_FILE=tmp_path / "asleep",
        TMPDIR=tmp_path,
    )
    file = tmp_path / "rankcheck-results/results.json"
    processes.wait_until(lambda: file.exists() and json.loads(file.read_text())["cases"])
    command.kill()
    results = json.loads(file.read_text())
    assert not results["complete"]
    assert [case["verdict"] for case in results["cases"]] == ["pass"]


def test_openmps_binding_is_not_passed_on(build, processes, misbehaving, scenario, tmp_path):
    asleep = tmp_path / "asleep"
    processes.start(
        *(build / "bin/rankcheck", "run", scenario, "--trainer", misbehaving),
        *("--backend=gloo", "--ranks=2"),
        MISDEED="sleep",
        ASLEEP_FILE=asleep,
        TMPDIR=tmp_path,
        OMP_PROC_BIND="true",
    )
    processes.wait_until(asleep.exists)
    assert all(os.sched_getaffinity(pid) == os.sched_getaffinity(0) for pid in processes.alive())


def test_a_setting_under_which_openmp_cannot_fork_fails_no_trainer(rankcheck, scenario):
    run = rankcheck("run", scenario, "--backend=gloo", env={"KMP_AFFINITY": "disabled"})
    assert run.status == 0, run.output


def test_a_trainer_of_another_release_is_refused(rankcheck, misbehaving, scenario, tmp_path):
    """It loads either this release's library, or its own."""
    apart = tmp_path / "apart"
    greeting = r"\017\0\0\0\241gversione0.0.1"  # Its length, and {"version": "0.0.1"} in CBOR.
    apart.write_text(f"#!/bin/sh\nprintf '{greeting}' >&3\nsleep 600\n")
    apart.chmod(0o755)
    for trainer in (misbehaving, apart):
        run = rankcheck("run", scenario, "--trainer", trainer, env={"BUILT_WITH": "0.0.1"})
        assert run.status == 125
        assert "built with rankcheck 0.0.1: rebuild it with" in run.stderr
