"""`rankcheck bisect` as its user runs it, on generated histories and with the real `run`."""

import os
import select
import signal
import subprocess
import time
import venv
import zipfile

import pytest

SCENARIO = """\
format = 1
summary = "Two steps in each of two epochs."
[job]
epochs = 2
data = { samples_per_rank = 16, batch_size = 8 }
[matrix]
strategy = ["ddp"]
backend = ["gloo"]
precision = ["fp32"]
ranks = [1]
"""

TRAINER = """\
from torch.utils.data import DataLoader, DistributedSampler


def train(session):
    from minitrain import settings

    model, data = session.model, session.training_data
    optimizer = session.make_optimizer(model.parameters())
    sampler = DistributedSampler(data, seed=session.job.seed)
    for epoch in range(session.job.epochs):
        sampler.set_epoch(epoch if settings.RESHUFFLES else 0)
        for batch in DataLoader(data, session.job.data.batch_size, sampler=sampler):
            loss = model(batch).loss
            (loss * settings.FACTOR).backward()
            optimizer.step()
            optimizer.zero_grad()
            session.report("loss", loss + settings.LOSS_ERROR)
"""


def settings(factor=1, reshuffles=1, loss_error=0):
    """Of one size whatever the values, as stale bytecode needs."""
    return f"FACTOR = {factor:d}\nRESHUFFLES = {reshuffles:d}\nLOSS_ERROR = {loss_error:d}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Project:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-C", self.path, *identity, *arguments]
        return subprocess.check_output(command, env=environment, text=True).strip()

    def commit(self, subject, files):
        write(self.path, files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """Of every file, git's own among them."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def scratch(tmp_path):
    """Stands for the system's temporary folder."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_sixty_commits_with_broken_builds_and_other_failures(rankcheck, project, scratch):
    culprit, unbuildable, unshuffled = 37, {*range(28, 33), 44, 45}, range(10, 36)
    write(project.path, {"trainer.py": TRAINER, "small.toml": SCENARIO})
    commits = []
    for number in range(60):
        files = {
            "src/minitrain/__init__.py": "",
            "src/minitrain/settings.py": settings(
                factor=2 if number >= culprit else 1,
                reshuffles=number not in unshuffled,
                loss_error=1,  # Older than the good end.
            ),
            "build.sh": f"# {number}\nexit {int(number in unbuildable)}\n",
            "rankcheck.toml": 'format = 1\n[run]\nscenarios = ["small.toml"]\n'
            + ('trainer = "trainer.py"\n' if number > 50 else "ranks = [3]\n"),
        }
        commits.append(project.commit(f"Change {number}", files))
    write(project.path, {"src/minitrain/settings.py": settings(factor=3), "notes": "untracked"})
    before = project.snapshot()

    run = rankcheck(
        *("bisect", "--good", commits[0], "--bad", "HEAD", "--repo", project.path),
        *("--build", "sh build.sh", "--out", "steps", "--", "run"),
        env={"PYTHONPATH": project.path / "src", "TMPDIR": scratch, "GIT_DIR": "/nonexistent"},
    )

    assert run.status == 0, run.output
    *_, difference, _, last = run.stdout.splitlines()
    assert last == commits[culprit]
    assert difference.startswith("First difference: step 0, rank 0, ")
    assert difference.endswith(".weight, gradient/scaled")
    assert "Ignoring loss/wrong" in run.stdout
    assert "skip: the build exited with status 1" in run.stdout
    logs = [log.read_text() for log in run.out.glob("*/run.log")]
    assert any("data/same-order" in log for log in logs), "no step met the unrelated failure"
    assert all(f"Results: {run.out}/" in log for log in logs)
    assert project.snapshot() == before
    assert not list(scratch.glob("rankcheck-*"))


def test_skips_leave_a_range_and_an_untracked_trainer_is_lent(rankcheck, project):
    good = project.commit("Sound", {"minitrain/settings.py": settings(), "builds": "true"})
    skipped = project.commit("Half done", {"builds": "false"})
    bad = project.commit("Done", {"minitrain/settings.py": settings(factor=2), "builds": "true"})
    write(project.path, {"trainer.py": TRAINER, "small.toml": SCENARIO})
    status = project.git("status", "--porcelain")

    run = rankcheck(
        *("bisect", "--good", good, "--bad", bad, "--build", "sh builds", "--"),
        *("run", "small.toml", "--trainer", project.path / "trainer.py"),
        cwd=project.path,
    )

    assert run.status == 125, run.output
    assert [line.split()[0] for line in run.stdout.splitlines()[-2:]] == [bad, skipped]
    assert "trainer.py comes from your checkout" in run.stdout
    assert project.git("status", "--porcelain") == status


SCRIPT = """\
import torch
import torch.distributed as dist

from minitrain import wrap

dist.init_process_group("gloo")
torch.manual_seed(0)
model = wrap(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(dist.get_rank())
for _ in range(3):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
"""


def test_a_failed_build_is_seen_where_sigchld_is_inherited_as_ignored(build, project):
    good = project.commit("Sound", {"trainer.py": TRAINER, "small.toml": SCENARIO})
    bad = project.commit("Next", {})
    command = ["env", "--ignore-signal=CHLD", build / "bin/rankcheck", "bisect", "--build=exit 3"]
    command += ["--good", good, "--bad", bad, "--", "run", "small.toml"]
    run = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=False)
    assert "the build exited with status 3" in run.stdout + run.stderr


def test_a_watched_script_is_bisected(rankcheck, build, project, tmp_path_factory):
    checkpoint = tmp_path_factory.mktemp("checkpoints") / "model.pt"
    checkpoint.write_text("a week")
    script = f"{SCRIPT}open({str(checkpoint)!r}, 'w').close()\n"
    wrapped = "from torch.nn.parallel import DistributedDataParallel as wrap\n"
    files = {"train.py": script, "setup.cfg": "", "src/minitrain/__init__.py": wrapped}
    project.commit("Sound", files)
    bare = "def wrap(model):\n    return model\n"
    culprit = project.commit("Unwrap", {"src/minitrain/__init__.py": bare})
    project.commit("Document", {"README": ""})

    run = rankcheck(
        *("bisect", "--good", "HEAD~2", "--bad", "HEAD", "--", "watch"),
        *("--", build / "bin/python", project.path / "train.py"),
        cwd=project.path,
    )

    assert run.status == 0, run.output
    assert run.stdout.splitlines()[-1] == culprit
    assert "kept in rankcheck-bisect/originals/" in run.stdout
    first, *_ = sorted(project.path.glob("rankcheck-bisect/originals/*/elsewhere/**/model.pt"))
    assert first.read_text() == "a week"


def test_an_installed_copy_that_stands_in_is_refused(rankcheck, project, tmp_path):
    package = {"minitrain/__init__.py": "", "minitrain/settings.py": settings()}
    write(tmp_path / "installed", package)
    write(project.path / "python", package)
    project.commit("Sound", {"trainer.py": TRAINER, "small.toml": SCENARIO})
    project.commit("Broken", {"python/minitrain/settings.py": settings(factor=2)})

    run = rankcheck(
        *("bisect", "--good", "HEAD~", "--bad", "HEAD", "--repo", project.path, "--"),
        *("run", "small.toml", "--trainer", "trainer.py"),
        env={"PYTHONPATH": tmp_path / "installed"},
    )

    assert run.status == 2, run.output
    assert f"Python took minitrain from {tmp_path}/installed" in run.stderr
    assert "put python on PYTHONPATH" in run.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_build_and_leaves_nothing(build, project, scratch, tmp_path, number):
    project.commit("One", {"file": "1"})
    project.commit("Two", {"file": "2"})
    before = project.snapshot()
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    script = f"echo compiling; exec 3>'{tmp_path}/alive'; setsid sleep 600 & echo >&3; wait"
    command = [build / "bin/rankcheck", "bisect", "--good", "HEAD~", "--bad", "HEAD"]
    command += ["--repo", project.path, "--build", script, "--", "run"]

    def next_bytes():
        assert select.select([alive], [], [], 60)[0]
        return os.read(alive, 1)

    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": scratch}) as process:
        try:
            assert next_bytes() == b"\n"
            process.send_signal(number)
            assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        finally:
            process.kill()

    assert next_bytes() == b"", "the pipe closes once no process of the build is left"
    os.close(alive)
    assert project.snapshot() == before
    deadline = time.monotonic() + 60
    while number == signal.SIGKILL and any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)  # The cleaner outlives the command.
    assert not list(scratch.iterdir())
    logs = [log.read_text() for log in tmp_path.glob("rankcheck-bisect/01-*/build.log")]
    assert logs == ["compiling\n"] or number == signal.SIGKILL


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-- reproduce", 2, "expected `run`, `watch` or `compare`"),
        ("-- run --rank 2", 2, "did you mean '--ranks'"),
        ("-- run --list", 2, "--list has no use"),
        ("-- run --trainer acelerate", 2, "did you mean 'accelerate'"),
        ("-- run --trainer build/trainer", 2, "it has no build/trainer"),
        ("--versions x --build make -- run", 2, "--build is for commits"),
        ("--versions torch -- run --trainer /bin/true", 2, "only with the torch that it was built"),
        ("--build false -- run", 125, "--bad gives no verdict: the build exited with status 1"),
        ("-- run gradient-sync --backend gloo --ranks 2", 2, "nothing fails at --bad"),
        ("-- run --fault undivided-loss --backend gloo --ranks 1", 2, "nothing is new at --bad"),
    ],
)
def test_what_cannot_be_bisected_says_why(rankcheck, project, arguments, status, message):
    project.commit("One", {"file": "1"})
    project.commit("Two", {"file": "2"})
    ends = ("--good", "HEAD~", "--bad", "HEAD")
    run = rankcheck("bisect", *ends, *arguments.split(), cwd=project.path)
    assert run.status == status, run.output
    assert message in run.stderr


def make_wheel(folder, version, text, name="minitrain"):
    info = f"{name}-{version}.dist-info"
    files = {
        "minitrain/__init__.py": "",
        "minitrain/settings.py": text,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        "Requires-Dist: nothing-that-exists\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def test_releases_are_searched_in_the_order_of_their_versions(rankcheck, tmp_path):
    factors = {"0.7": 2, "0.8": 1, "0.9": 1, "0.10rc1": 2, "0.10": 2, "0.11": 1}
    for version, factor in factors.items():
        make_wheel(tmp_path, version, settings(factor))
    write(tmp_path, {"trainer.py": TRAINER, "small.toml": SCENARIO})
    write(tmp_path / "installed", {"minitrain/__init__.py": "", "minitrain/settings.py": ""})

    run = rankcheck(
        *("bisect", "--versions", "minitrain", "--good", "0.8", "--bad", "0.10", "--"),
        *("run", "small.toml", "--trainer", "trainer.py"),
        env={"PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": 1, "PYTHONPATH": tmp_path / "installed"},
    )

    assert run.status == 0, run.output
    assert run.stdout.endswith("First bad release, after 3 steps:\n0.10\n")


def test_only_torch_brings_its_dependencies(rankcheck, tmp_path):
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path, version, "", name="torch")
    run = rankcheck(
        *("bisect", "--versions=torch", "--good=1.0", "--bad=2.0", "--", "run", "gradient-sync"),
        env={"PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": 1},
    )
    assert (run.status, "nothing-that-exists" in run.output) == (125, True), run.output


def test_an_environment_without_pip_is_told_how_to_get_it(rankcheck, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    ends = ("--versions=minitrain", "--good=1.0", "--bad=2.0")
    run = rankcheck("bisect", *ends, "--", "watch", "--", "bare/bin/python", "train.py")
    assert (run.status, "bare/bin/python -m ensurepip" in run.stderr) == (2, True), run.output
