"""`compare --against-commit`: which code and which files the run at the commit sees."""

import os
import subprocess

import pytest

TRAIN = """\
import os, shutil
import torch
from net import make_model

assert os.listdir("out") == ["old"]
shutil.rmtree("out")
torch.manual_seed(0)
inputs = torch.randn(int(open("data/rows").read()), int(open("../columns").read()))
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in inputs.chunk(2):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
"""
NET = """\
from torch import nn

def make_model():
    return nn.Sequential(nn.Linear(4, 4), nn.{}(), nn.Linear(4, 1))
"""
# As that of an editable installation does, it goes before `sys.path`.
FINDER = """\
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(self, name, path=None, target=None):
        return PathFinder.find_spec(name, [{!r}]) if name == "net" else None

sys.meta_path.insert(0, Finder())
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Project:
    """Its model is in lib/, which only an installation makes importable."""

    def __init__(self, top):
        self.path = top / "project"
        self.site = {"PYTHONPATH": top / "site"}
        write(top, {"columns": "4", "site/sitecustomize.py": FINDER.format(f"{self.path}/lib")})
        write(self.path, {".gitignore": "data/\nout/\nrankcheck-*\n", "train.py": TRAIN})
        write(self.path, {"data/rows": "8", "out/old": ""})
        self.git("init", "--initial-branch=main")
        self.commit({"lib/net.py": NET.format("Tanh")})

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-C", self.path, *identity, *arguments]
        return subprocess.check_output(command, env=environment, text=True).strip()

    def commit(self, files):
        write(self.path, files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def files(self):
        made = {"rankcheck-results", "__pycache__"}
        paths = (each for each in self.path.rglob("*") if made.isdisjoint(each.parts))
        return {each: each.stat().st_mtime_ns for each in paths if each.is_file()}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def against(rankcheck, python, project):
    def run(revision, env=project.site):
        words = ["--ranks=1", "--against-commit", revision, "--", python, project.path / "train.py"]
        return rankcheck("compare", *words, cwd=project.path, env=env)

    return run


def test_the_commit_runs_its_own_code_on_the_users_data(against, project):
    write(project.path, {"lib/net.py": NET.format("Sigmoid")})
    before = project.files()
    run = against("main")
    assert run.status == 1, run.output
    [case] = run.cases
    assert case["id"] == "compare.commit.train.py.1"
    assert "completion" not in [finding["check"] for finding in case["findings"]], run.output
    assert project.files() == before


AVERAGING = """\
import torch
from net import make_model

torch.manual_seed(0)
model = make_model()
model[1].register_forward_hook(lambda module, _, output: output * (1 + module.training))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
average = model[0].weight.detach().clone()
for batch in torch.randn(6, 8, 4):
    optimizer.zero_grad()
    model.train()(batch).square().mean().backward()
    optimizer.step()
    with torch.no_grad():
        average.lerp_(model[0].weight, 0.01)
        model.eval()(batch)
"""


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("lerp_(model[0].weight, 0.01)", "mul_(0.99).add_(0.01 * model[0].weight)", []),
        ("0.01", "0.1", ["buffers"]),
        (".eval()", "", ["forward"]),
    ],
    ids=["refactored", "decay", "mode"],
)
def test_averages_and_evaluations_are_compared_too(against, project, old, new, kinds):
    project.commit({"train.py": AVERAGING})
    write(project.path, {"train.py": AVERAGING.replace(old, new)})
    run = against("main")
    found = [each["kind"] for each in run.cases[0]["findings"]]
    assert (run.status, found) == (len(kinds), kinds), run.output


def test_an_installed_copy_of_the_code_gives_no_verdict(against, project, tmp_path):
    write(tmp_path, {"installed/net.py": NET.format("Tanh")})
    write(project.path, {"lib/net.py": NET.format("Sigmoid")})
    run = against("HEAD", env={"PYTHONPATH": tmp_path / "installed"})
    assert run.status == 125, run.output
    assert f"Python took net from {tmp_path}/installed/net.py" in run.cases[0]["reason"]


def test_a_missing_revision_or_repository_stops_it_before_any_run(rankcheck, project, tmp_path):
    words = ["compare", "--against-commit", "nowhere", "--", "mkfifo", tmp_path / "ran"]
    for folder, error in [(project.path, "names no commit"), (tmp_path, "as a git repository")]:
        run = rankcheck(*words, cwd=folder, env={"GIT_CEILING_DIRECTORIES": tmp_path.parent})
        assert (run.status, run.stdout) == (2, ""), run.output
        assert "--against-commit: " in run.stderr
        assert error in run.stderr


def test_bisect_finds_the_commit_that_changed_the_model(rankcheck, python, project):
    """A step's worktree has nothing that git does not track, so this script needs no such file."""
    start, end = TRAIN.index("assert"), TRAIN.index("model =")
    script = TRAIN[:start] + "torch.manual_seed(0)\ninputs = torch.randn(8, 4)\n" + TRAIN[end:]
    project.commit({"train.py": script})
    culprit = project.commit({"lib/net.py": NET.format("Sigmoid")})
    project.commit({"README": "more"})
    inner = ["compare", "--ranks=1", "--against-commit=HEAD~2", "--", python, "train.py"]
    ends = ["--good=HEAD~2", "--bad=main"]
    run = rankcheck("bisect", *ends, "--", *inner, cwd=project.path, env=project.site)
    assert (run.status, run.stdout.split()[-1]) == (0, culprit), run.output
