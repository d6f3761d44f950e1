"""What the tests of launching share: a small scenario, and a view of the processes of a run."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest
from abuse import with_mounts


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text(
        'format = 1\nsummary = "Small."\n[job]\ncheckpoint = { every_steps = 3, resume_step = 3 }\n'
    )
    return path


@pytest.fixture
def misbehaving(build):
    return build / "tests/misbehaving_trainer"


@pytest.fixture
def swallowed_loss(tmp_path):
    """The arguments of a run that kills rank 2 of `swallowing.py`."""
    path = tmp_path / "lost.toml"
    path.write_text('format = 1\nsummary = "Lost."\njob.disruption.kind = "kill"\n')
    trainer = Path(__file__).with_name("swallowing.py")
    return ("run", path, "--trainer", trainer, "--backend=gloo", "--ranks=3")


class Processes:
    """Starts commands under a mark in their environment, which all their descendants inherit."""

    def __init__(self, folder):
        self.folder = folder
        self.mark = uuid.uuid4().hex
        self.started = []

    def start(self, *command, **variables):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=os.environ
                | {"TEST_MARK": self.mark}
                | {name: str(value) for name, value in variables.items()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        self.started.append(process)
        return process

    def statuses(self):
        return [process.wait(timeout=300) for process in self.started]

    def output(self):
        return "".join(log.read_text() for log in sorted(self.folder.glob("process-*.log")))

    def alive(self):
        found = []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            try:
                if self.mark.encode() in environment.read_bytes():
                    found.append(int(environment.parent.name))
            except OSError:  # It has just ended, or is another user's.
                continue
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.05)


@pytest.fixture
def processes(tmp_path):
    group = Processes(tmp_path)
    yield group
    for process in group.started:
        process.terminate()
    group.statuses()


class Abused:
    """Starts rankcheck with a /dev/shm and a TMPDIR of its own, to see what it leaves in them."""

    def __init__(self, build, processes, scenario, private):
        self.build, self.processes, self.scenario = build, processes, scenario
        self.shared_memory, self.temporary = private / "shm", private / "tmp"
        self.shared_memory.mkdir()
        self.temporary.mkdir()
        self.asleep = processes.folder / "asleep"
        self.out = processes.folder / "rankcheck-results"

    def start(self, kind, misdeed, *options):
        """`kind` is "cpp" or "python" for such a trainer, "watch", or a trainer's path."""
        script = Path(__file__).with_name("misdeeds.py")
        trainers = {"cpp": self.build / "tests/misbehaving_trainer", "python": script}
        options = ["--backend=gloo", "--ranks=2", *options]
        if kind == "watch":
            arguments = ["watch", *options, "--", self.build / "bin/python", script]
        else:
            arguments = ["run", self.scenario, "--trainer", trainers.get(kind, kind), *options]
        return self.start_command(*arguments, misdeed=misdeed)

    def start_command(self, *arguments, misdeed="none"):
        return self.processes.start(
            *with_mounts('mount --bind "$1" /dev/shm && shift && exec "$@"', self.shared_memory),
            *("env", "--default-signal"),  # The tests may run under nohup.
            *(self.build / "bin/rankcheck", *arguments),
            MISDEED=misdeed,
            ASLEEP_FILE=self.asleep,
            LOCK_FILE=self.processes.folder / "lock",
            TMPDIR=self.temporary,
            # A watched script's files are its own, and torch makes this folder for any.
            TORCHINDUCTOR_CACHE_DIR=self.processes.folder / "inductor",
        )

    def results(self):
        return json.loads((self.out / "results.json").read_bytes())

    def leftovers(self):
        return [*self.processes.alive(), *self.shared_memory.iterdir(), *self.temporary.iterdir()]


@pytest.fixture
def abused(build, processes, scenario):
    private = Path(tempfile.mkdtemp())  # A socket's path is too long under pytest's folders.
    yield Abused(build, processes, scenario, private)
    for pid in processes.alive():  # Only a test that fails leaves any.
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    shutil.rmtree(private)
