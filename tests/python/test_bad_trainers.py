"""A Python trainer that cannot start, or does not train, gets a clear message and never a pass."""

import os
import sys
import venv

import pytest

ONE_CASE = ["scaled-loss", "--ranks", "2", "--backend", "gloo", "--precision", "fp32"]


@pytest.fixture
def run_source(rankcheck, tmp_path):
    def run(source, *options):
        (tmp_path / "my trainer.py").write_text(source)
        return rankcheck("run", "--trainer", "my trainer.py", "--jobs", "1", *(options or ONE_CASE))

    return run


def declaring(supports):
    return f"from rankcheck.trainer import Supports\nSUPPORTS = {supports}\ntrain = print\n"


@pytest.mark.parametrize(
    ("source", "messages"),
    [
        ("ratio = 1 / 0", ['my trainer.py", line 1', "raised ZeroDivisionError"]),
        ("def train(): pass", ["my trainer.py must define a function train(session)"]),
        (declaring("Supports(features=['clippin'])"), ["did you mean 'clipping'"]),
        (declaring("Supports(precisions='fp16')"), ['precisions=["fp16"]']),
    ],
    ids=["raises", "no-train", "unknown-feature", "string-for-list"],
)
def test_a_file_that_cannot_serve(run_source, source, messages):
    run = run_source(source)
    assert run.status == 125
    assert run.cases == []
    for message in messages:
        assert message in run.output


def test_a_missing_framework(rankcheck, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['accelerate'] = None\n")
    run = rankcheck("run", *ONE_CASE, "--trainer", "accelerate", env={"PYTHONPATH": tmp_path})
    assert run.status == 125
    assert "The trainer needs accelerate" in run.output
    assert "--python" in run.output


def test_an_interpreter_with_no_torch_or_an_old_one(rankcheck, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    arguments = ["run", *ONE_CASE, "--trainer", "torch-ddp", "--python", "env/bin/python"]
    run = rankcheck(*arguments)
    assert run.status == 125
    assert f"{tmp_path}/env/bin/python has no torch" in run.output

    torch = tmp_path / "env/lib/python{}.{}/site-packages/torch".format(*sys.version_info)
    torch.mkdir()
    (torch / "__init__.py").touch()
    (torch / "version.py").write_text("__version__ = '2.3.0'\ncuda = None\n")
    run = rankcheck(*arguments)
    assert run.status == 125
    assert f"needs torch 2.11 or newer, and {torch} is 2.3.0" in run.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--trainer", "absent.py"], "--trainer: cannot use absent.py"),
        (["--trainer", "lightnin"], "did you mean 'lightning'"),
        (["--trainer", "lightning", "--python", os.devnull], "is not an executable file"),
    ],
)
def test_a_wrong_option(rankcheck, options, message):
    run = rankcheck("run", *options)
    assert run.status == 2
    assert message in run.stderr


def test_a_trainer_that_does_not_train(run_source, tmp_path):
    """The rank count picks how it goes wrong, so that one server serves all four."""
    (tmp_path / "beside_it.py").write_text("def fail():\n    raise KeyError('lr')\n")
    (tmp_path / "plain.toml").write_text('format = 1\nsummary = "Plain."\n')
    source = """
import sys
import torch
import beside_it

def train(session):
    if session.job.ranks == 2 and session.rank == 1:
        beside_it.fail()
    if session.job.ranks == 3:
        sys.exit(0)
    if session.job.ranks == 4:
        torch.optim.SGD([torch.zeros(7)]).step()
"""
    run = run_source(source, "plain.toml", "--backend", "gloo", "--ranks", "1,2,3,4")
    idle, thrown, exited, unobservable = run.cases
    assert idle["verdict"] == "error"
    assert "no optimizer step was seen" in idle["reason"]

    (finding,) = thrown["findings"]
    assert (finding["kind"], finding["rank"]) == ("crash", 1)
    assert finding["message"] == "threw: KeyError: 'lr'"
    assert 'beside_it.py", line 2, in fail' in finding["detail"]

    assert {finding["kind"] for finding in exited["findings"]} == {"early-exit"}
    assert unobservable["verdict"] == "error"
    assert "a tensor of shape [7]" in unobservable["reason"]


def test_numpy_may_be_imported_before_torch(rankcheck, tmp_path):
    """With conda's packages it then loads MKL, whose libraries need lazy binding."""
    (tmp_path / "sitecustomize.py").write_text("import numpy\n")
    options = ["--trainer=torch-ddp", "--backend=gloo", "--ranks=1"]
    run = rankcheck("run", "gradient-sync", *options, env={"PYTHONPATH": tmp_path})
    assert run.status == 0, run.output
