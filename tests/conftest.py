"""Fixtures that run the built command as its user would."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Run:
    """One finished command."""

    status: int
    stdout: str
    stderr: str
    out: Path  # The folder that `--out` names.
    results: dict | None  # Its results.json, if there is one.

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def cases(self):
        assert self.results is not None, f"no results.json in {self.out}:\n{self.output}"
        return self.results["cases"]


def output_folder(arguments):
    """The value of `--out`, in either spelling."""
    for index, argument in enumerate(arguments):
        if argument.startswith("--out="):
            return argument.removeprefix("--out=")
        if argument == "--out" and index + 1 < len(arguments):
            return arguments[index + 1]
    return "rankcheck-results"


@pytest.fixture(scope="session")
def build():
    """What is under test: $RANKCHECK_BUILD, or build/. It may be an environment with the wheel."""
    return (REPOSITORY / os.environ.get("RANKCHECK_BUILD", "build")).resolve()


@pytest.fixture(scope="session")
def layout(build):
    """The folder with its lib/ and share/."""
    return next(build.glob("lib/python*/site-packages/rankcheck"), build)


@pytest.fixture
def rankcheck(build, tmp_path):
    """Runs `rankcheck ARGS...` in `cwd` (the test's own folder), with `env` added to ours."""

    def run(*args, cwd=tmp_path, env=None, timeout=600):
        arguments = [str(argument) for argument in args]
        with subprocess.Popen(
            [build / "bin/rankcheck", *arguments],
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        out = Path(cwd) / output_folder(arguments)
        file = out / "results.json"
        results = json.loads(file.read_bytes()) if file.is_file() else None
        return Run(process.returncode, stdout, stderr, out, results)

    return run
