"""A signal at any moment leaves nothing behind, and whole results. So does a run beside another."""

import json
import os
import random
import shutil
import signal
import time
from xml.etree import ElementTree

import pytest
from abuse import FULL_SIZE, sample

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def expect_nothing_left(abused, command, number):
    status = command.wait(timeout=120)
    if status < 0:  # Others clean up for it, and the signal has come before it could catch one.
        abused.processes.wait_until(lambda: not abused.processes.alive())
    assert abused.leftovers() == []
    assert status in (0, 128 + number, -number), abused.processes.output()
    return status


def read_until(abused, moment, command):
    """A reader of results.json never finds a part of it."""
    while time.monotonic() < moment and command.poll() is None:
        if (abused.out / "results.json").exists():
            assert abused.results()["tool"] == "rankcheck"
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("kind", "misdeed", "options", "moments"),
    sample(
        ("cpp", "none", ["--ranks=1,3,4", "--jobs=2"], 60 if FULL_SIZE else 6),
        rest=[("python", "resources", ["--ranks=3", "--jobs=1"], 9), ("watch", "resources", [], 9)],
    ),
)
def test_a_signal_at_any_moment(abused, kind, misdeed, options, moments):
    start = time.monotonic()
    assert abused.start(kind, misdeed, *options).wait(timeout=300) == 0, abused.processes.output()
    seconds, planned = time.monotonic() - start, len(abused.results()["cases"])
    assert abused.leftovers() == []

    dice = random.Random(0)
    for index in range(moments):
        shutil.rmtree(abused.out, ignore_errors=True)
        command = abused.start(kind, misdeed, *options)
        # One moment in each equal part of the run, and the first within its start.
        share = (index + dice.random()) / moments if index else 0.005
        read_until(abused, time.monotonic() + share * seconds, command)
        number = SIGNALS[index % 3]
        for _ in range(dice.choice([1, 1, 2])):
            if command.poll() is None:  # A terminal signals the group, and `kill` the process.
                dice.choice([os.kill, os.killpg])(command.pid, number)
        status = expect_nothing_left(abused, command, number)
        if not (abused.out / "results.json").exists():
            assert status == -number
            continue

        results = abused.results()
        assert {case["verdict"] for case in results["cases"]} <= {"pass"}
        assert not results["complete"] or len(results["cases"]) == planned
        if number != signal.SIGKILL:
            log = abused.processes.folder / f"process-{index + 1}.log"
            assert len(results["cases"]) == log.read_text().count("\nPASS ")
            assert results["complete"] or f"signal {number:d}" in results["shortfalls"][0]
            ElementTree.parse(abused.out / "junit.xml")


@pytest.mark.parametrize(
    ("kind", "misdeed", "number"),
    sample(
        ("cpp", "sleep", signal.SIGKILL),
        ("python", "resources-asleep", signal.SIGTERM),
        ("watch", "resources-asleep", signal.SIGKILL),
        ("python", "named-tensors-asleep", signal.SIGKILL),
        rest=[
            ("cpp", "sleep", signal.SIGHUP),
            ("python", "resources-asleep", signal.SIGKILL),
            ("watch", "resources-asleep", signal.SIGINT),
            ("watch", "named-tensors-asleep", signal.SIGTERM),
        ],
    ),
)
def test_daemons_sockets_and_shared_memory_go_with_the_run(abused, kind, misdeed, number):
    command = abused.start(kind, misdeed)
    abused.processes.wait_until(lambda: abused.asleep.exists() or command.poll() is not None)
    assert kind == "cpp" or list(abused.shared_memory.glob("[pt]*"))  # Python's, or torch's.
    os.killpg(command.pid, number)
    assert expect_nothing_left(abused, command, number) != 0
    assert (abused.results()["complete"], abused.results()["cases"]) == (False, [])


@pytest.mark.parametrize("number", SIGNALS)
def test_a_trainer_that_is_stuck_before_it_serves_goes_with_the_run(abused, tmp_path, number):
    trainer = tmp_path / "stuck"
    trainer.write_text(
        '#!/bin/sh\ntrap "" TERM INT HUP\nsetsid sleep 600 &\nmktemp\n>"$ASLEEP_FILE"\nsleep 600\n'
    )
    trainer.chmod(0o755)
    command = abused.start(trainer, "none")
    abused.processes.wait_until(abused.asleep.exists)
    command.send_signal(number)
    assert expect_nothing_left(abused, command, number) != 0


def test_a_run_that_is_killed_does_not_disturb_the_others(abused, tmp_path):
    victim = abused.start("cpp", "sleep", "--timeout=86400")
    abused.processes.wait_until(abused.asleep.exists)
    assert abused.start("cpp", "none").wait(timeout=120) == 2
    assert "another run is using it" in abused.processes.output()

    kinds = sample("cpp", "cpp", rest=["cpp", "python", "watch", "watch"])
    others = [abused.start(kind, "none", f"--out={i}", "--ranks=3") for i, kind in enumerate(kinds)]
    abused.processes.wait_until((tmp_path / "1/results.json").exists)
    victim.kill()
    assert [each.wait(timeout=300) for each in others] == [0] * len(kinds)
    for index in range(len(kinds)):
        cases = json.loads((tmp_path / f"{index}/results.json").read_bytes())["cases"]
        assert [case["verdict"] for case in cases] == ["pass", "pass"]
    expect_nothing_left(abused, victim, signal.SIGKILL)
