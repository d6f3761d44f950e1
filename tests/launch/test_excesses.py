"""Whatever a trainer does to its process, the verdict comes, and takes bounded memory and disk."""

import contextlib
import os
import time

import pytest
from abuse import sample

MIB = 2**20

# The kind of run, the misdeed, the verdict or the kind of `completion` finding, and words in it.
SAMPLE = [
    ("cpp", "chatter-and-throw", "crash", "after all that"),
    ("cpp", "flood-trace", "runaway", "its trace grew beyond"),
    ("cpp", "allocate-too-much", "crash", "allocate"),
    ("cpp", "close-all", "crash", "died of signal"),
    ("cpp", "cut-trace", "error", "rank 1's trace is"),
    ("python", "share-with-workers", "pass", ""),
    ("watch", "flood-trace-line", "error", "a line that does not end"),
]
REST = [
    ("cpp", "chatter", "pass", ""),
    ("cpp", "flood-output", "runaway", "wrote gigabytes"),
    ("cpp", "flood-disk", "runaway", "wrote gigabytes"),
    ("cpp", "hoard", "runaway", "gigabytes of memory"),
    ("cpp", "restless-daemon", "pass", ""),
    ("cpp", "close-output", "pass", ""),
    ("cpp", "sleep", "timeout", "still running"),
    ("cpp", "cut-tensors", "error", "rank 1's trace is damaged"),
    ("cpp", "empty-trace", "error", "rank 1's trace is"),
    ("cpp", "remove-trace", "error", "rank 1's trace is cut off"),
    ("python", "flood-output", "runaway", "wrote gigabytes"),
    ("python", "flood-trace", "runaway", "its trace grew beyond"),
    ("python", "hoard-in-worker", "runaway", "gigabytes of memory"),
    ("python", "share-much-with-workers", "pass", ""),
    ("python", "flood-disk-in-worker", "runaway", "wrote gigabytes"),
    ("python", "close-all", "crash", ""),
    ("python", "sleep", "timeout", "still running"),
    ("python", "exhaust", "crash", "MemoryError"),
    ("python", "killed", "crash", "signal 9"),
    ("python", "debugger", "pass", ""),
    ("python", "cut-trace", "error", "rank 1's trace is damaged"),
    ("watch", "chatter", "pass", ""),
    ("watch", "flood-output", "timeout", "still running"),
    ("watch", "flood-trace", "error", "faster than it can be read"),
    ("watch", "daemon", "pass", ""),
    ("watch", "close-output", "pass", ""),
    ("watch", "close-all", "crash", ""),
    ("watch", "exhaust", "crash", "MemoryError"),
    ("watch", "killed", "crash", "signal 9"),
    ("watch", "cut-trace", "error", "damaged"),
]


def disk_bytes(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total


def follow(abused, command):
    """Returns the most memory that any one process had, and the most disk that all took."""
    deadline, disk = time.monotonic() + 300, 0
    while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
        assert time.monotonic() < deadline, abused.processes.output()
        disk = max(disk, disk_bytes(abused.temporary))
        time.sleep(0.02)
    command.returncode = os.waitstatus_to_exitcode(ended[1])
    return ended[2].ru_maxrss * 1024, disk


@pytest.mark.parametrize(("kind", "misdeed", "outcome", "words"), sample(*SAMPLE, rest=REST))
def test_a_misdeed_gets_its_verdict(abused, kind, misdeed, outcome, words):
    timeout = 120 if outcome != "timeout" else 15 if kind == "watch" else 2
    command = abused.start(kind, misdeed, f"--timeout={timeout}")
    memory, disk = follow(abused, command)
    print(f"{memory // MIB} MiB of memory, {disk // MIB} MiB of disk")
    assert abused.leftovers() == []

    [case] = abused.results()["cases"]
    assert command.returncode == {"pass": 0, "error": 125}.get(outcome, 1), (
        abused.processes.output()
    )
    if outcome in ("pass", "error"):
        assert words in (case["reason"] or "")
    else:
        finding = next(each for each in case["findings"] if each["check"] == "completion")
        assert (finding["kind"], finding["rank"]) == (outcome, 1), finding
        assert words in finding["message"]
    # An endless misdeed would take 6 GiB.
    assert memory < (5.5 if misdeed.startswith(("hoard", "share-much")) else 2) * 1024 * MIB
    assert disk < (5.5 if misdeed.startswith("flood-disk") else 2) * 1024 * MIB
    assert disk_bytes(abused.out) < 80 * MIB


def test_a_long_log_is_kept_with_its_first_words_and_its_last(abused):
    assert abused.start("cpp", "chatter-and-throw").wait(timeout=300) == 1
    log = (abused.out / abused.results()["cases"][0]["logs"] / "main/rank-1.log").read_bytes()
    assert (log[:11], log[-15:]) == (b"last words\n", b"after all that\n")
    assert len(log) < 3 * MIB
    assert b"\0" not in log


def test_a_daemon_is_gone_before_the_next_launch(abused):
    command = abused.start("cpp", "daemon", "--jobs=1", "--ranks=3")
    assert command.wait(timeout=300) == 0, abused.processes.output()
    assert abused.leftovers() == []


@pytest.mark.parametrize(
    ("script", "words"),
    sample(
        (
            'yes | head -c 100000000; until [ "$(stat -Lc %b /proc/$$/fd/1)" -lt 16384 ]; do'
            " sleep 0.1; done; exit 7",
            "exited with status 7",
        ),
        rest=[("yes >&3", "sent something that is not a message"), ("exec sleep 600 3>&-", "gone")],
    ),
)
def test_a_trainer_that_misbehaves_before_it_serves_gives_no_verdict(
    abused, tmp_path, script, words
):
    trainer = tmp_path / "trainer"
    trainer.write_text(f"#!/bin/sh\n{script}\n")
    trainer.chmod(0o755)
    assert abused.start(trainer, "none").wait(timeout=300) == 125
    assert words in abused.results()["shortfalls"][0]
    assert abused.leftovers() == []
