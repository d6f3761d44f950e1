"""A command under `watch` or `exec` that starts a Python which rankcheck does not support."""

import ast
import sys

import pytest

COMMANDS = [["exec"], ["watch", "--backend=gloo", "--ranks=2"]]


@pytest.fixture
def old_python(tmp_path):
    """This interpreter, which a .pth file makes seem old before any `sitecustomize` runs."""
    packages = tmp_path / "user/lib/python{}.{}/site-packages".format(*sys.version_info)
    packages.mkdir(parents=True)
    (packages / "old.pth").write_text("import sys; sys.hexversion = 0x030800F0\n")
    (packages / "torch.py").write_text("print('torch has run')")
    return ["env", f"PYTHONUSERBASE={tmp_path}/user", f"{sys.base_prefix}/bin/python3"]


def test_it_runs_undisturbed_until_it_imports_torch(rankcheck, old_python):
    script = "import importlib.util; print(importlib.util.find_spec('torch').name)"
    run = rankcheck("exec", "--", *old_python, "-c", script)
    assert (run.status, run.stdout, run.stderr) == (0, "torch\n", "")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each[0])
def test_there_is_no_verdict_once_it_does(rankcheck, old_python, command):
    script = "try:\n  import torch\nexcept BaseException:\n  pass"
    run = rankcheck(*command, "--", *old_python, "-c", script)
    assert (run.status, "needs Python 3.11 or newer" in run.output) == (125, True), run.output
    assert "torch has run" not in run.output


@pytest.mark.parametrize("name", ["__init__.py", "_old_python.py", "_watch/site/sitecustomize.py"])
def test_python_3_6_can_read_what_it_runs(pytestconfig, name):
    source = (pytestconfig.rootpath / "python/rankcheck" / name).read_text()
    ast.parse(source, feature_version=(3, 6))
    assert "__future__" not in source
