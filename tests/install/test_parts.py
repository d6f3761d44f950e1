"""How parts are built for another torch than the installation's. tests/wheel compiles real ones."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

# It notes each call, and a build lasts for as long as the file `hold` is there.
CMAKE = """#!/bin/sh
cd "$(dirname "$0")"
echo "$@" >> calls
if [ "$1" = --build ]; then
  echo '[1/2] Building CXX object CMakeFiles/x.dir/units/some-folder.cpp.o'
  touch building
  while [ -e hold ]; do sleep 0.05; done
  if [ -e fail ]; then echo 'kernels.cpp:1: error: no such member'; exit 1; fi
elif [ "$1" = --install ]; then
  mkdir -p "$2"
  file=$(dirname "$2")/$4.so
  touch "$file"
  echo "$file" > "$2/install_manifest_$4.txt"
fi
"""


class Machine:
    """Has a torch that is only a version, and tools that compile nothing."""

    def __init__(self, build, folder):
        self.folder = folder
        self.tools, self.cache = folder / "tools", folder / "the cache"
        self.tools.mkdir()
        for name in ("cmake", "ninja"):
            (self.tools / name).write_text(CMAKE)
            (self.tools / name).chmod(0o755)
        self.install_torch("2.99.0")
        self.install_rankcheck(build, folder / "prefix")

    def install_rankcheck(self, build, prefix):
        """As if its interpreter, and so its cmake, were among these tools."""
        share = shutil.copytree(
            build / "share/rankcheck", prefix / "share/rankcheck", symlinks=True
        )
        settings = json.loads((share / "installation.json").read_text())
        settings["python"] = str(self.tools / "python")
        (share / "installation.json").write_text(json.dumps(settings))
        (prefix / "bin").mkdir()
        self.command = shutil.copy(build / "bin/rankcheck", prefix / "bin")

    def install_torch(self, version, cuda=None, site="site"):
        self.site = self.folder / site
        (self.site / "torch").mkdir(parents=True, exist_ok=True)
        (self.site / "torch/__init__.py").touch()
        (self.site / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")

    def start(self, *arguments, python):
        variables = {"PYTHONPATH": str(self.site), "RANKCHECK_CACHE": str(self.cache)}
        return subprocess.Popen(
            [self.command, "build", "--python", python, *arguments],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def targets(self):
        """Of each build so far."""
        calls = (self.tools / "calls").read_text().splitlines()
        return [call.partition("--target ")[2] for call in calls if call.startswith("--build")]

    def wait_until_building(self):
        deadline = time.monotonic() + 60
        while not (self.tools / "building").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def machine(build, tmp_path):
    return Machine(build, tmp_path)


@pytest.fixture
def start(machine, build):
    return lambda *arguments: machine.start(*arguments, python=build / "bin/python")


def finish(process, status=0):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status, output + errors
    return output, errors


def test_the_installations_own_torch_needs_no_build(rankcheck, build, tmp_path):
    run = rankcheck("build", "--json", env={"RANKCHECK_CACHE": tmp_path / "cache"})
    assert (json.loads(run.stdout)["parts"], run.stderr) == (str(build), "")
    assert not (tmp_path / "cache").exists()
    assert "run `make` or CMake again" in rankcheck("build", "--fresh").stderr


def test_only_what_is_missing_is_built(machine, start):
    _, progress = finish(start("virtual-gpus"))
    assert "building virtual-gpus for torch 2.99.0" in progress
    assert "[1/2] some-folder" in progress
    finish(start("reference"))
    assert finish(start("library"))[1] == ""
    finish(start("library", "--fresh"))
    assert machine.targets() == [
        "part-virtual-gpus",
        "part-library part-reference",
        "part-virtual-gpus part-library part-reference",
    ]


def test_a_fresh_build_that_fails_leaves_the_parts(machine, start):
    finish(start("virtual-gpus"))
    (machine.tools / "fail").touch()
    finish(start("virtual-gpus", "--fresh"), 125)
    assert finish(start("virtual-gpus"))[1] == ""


def test_the_cache_goes_by_the_build_of_torch_and_not_by_its_place(machine, start):
    def folder():
        return json.loads(finish(start("virtual-gpus", "--json"))[0])["parts"]

    first = folder()
    machine.install_torch("2.99.0", site="elsewhere")
    assert folder() == first
    machine.install_torch("2.99.0", cuda="13.0")
    with_cuda = folder()
    machine.install_torch("2.100.0")
    assert len({first, with_cuda, folder()}) == len(machine.targets()) == 3


def test_two_commands_at_once_build_once(machine, start):
    (machine.tools / "hold").touch()
    first = start("virtual-gpus")
    machine.wait_until_building()
    second = start("virtual-gpus")
    assert "waiting for another process" in second.stderr.readline()
    (machine.tools / "hold").unlink()
    finish(first)
    finish(second)
    assert machine.targets() == ["part-virtual-gpus"]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 128 + signal.SIGINT), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_an_interrupted_build_is_done_again(machine, start, number, status):
    (machine.tools / "hold").touch()
    first = start("virtual-gpus")
    machine.wait_until_building()
    first.send_signal(number)
    finish(first, status)
    (machine.tools / "hold").unlink()
    finish(start("virtual-gpus"))
    assert machine.targets() == ["part-virtual-gpus"] * 2


def test_a_failed_build_shows_its_error_and_is_not_kept(machine, start):
    (machine.tools / "fail").touch()
    _, errors = finish(start("virtual-gpus"), 125)
    assert "error: no such member" in errors
    assert str(next(machine.cache.glob("*/build.log"))) in errors
    (machine.tools / "fail").unlink()
    finish(start("virtual-gpus"))
    assert len(machine.targets()) == 2


def test_a_part_that_has_lost_a_file_is_built_again_but_one_that_has_moved_is_not(machine, start):
    finish(start("library"))
    machine.cache = machine.cache.rename(machine.folder / "moved")
    next(machine.cache.glob("*/library.so")).unlink()
    finish(start("library"))
    assert machine.targets()[1:] == ["part-library"]


def test_a_cache_that_cannot_be_read(machine, start):
    machine.cache = machine.folder / ("too long a name, which stops even root" * 10)
    assert "RANKCHECK_CACHE names another" in finish(start(), 125)[1]


def test_a_relative_cache_is_the_same_in_every_folder(rankcheck, tmp_path):
    script = 'cd / && echo "$RANKCHECK_CACHE"'
    run = rankcheck("exec", "--", "sh", "-c", script, env={"RANKCHECK_CACHE": "parts"})
    assert run.stdout == f"{tmp_path}/parts\n"


def test_a_cache_that_cannot_be_written(machine, start):
    machine.cache.touch()
    assert "RANKCHECK_CACHE names another" in finish(start(), 125)[1]


def test_a_missing_compiler_is_named_when_a_script_needs_it(machine, rankcheck, build):
    variables = {
        "PYTHONPATH": machine.site,
        "RANKCHECK_CACHE": machine.cache,
        "CXX": shutil.which("false"),
    }
    script = ["--", build / "bin/python", "-c", "import torch"]
    for command in (["exec"], ["watch", "--backend=virtual", "--ranks=2"]):
        run = rankcheck(*command, *script, env=variables)
        assert (run.status, "apt-get install g++" in run.output) == (125, True), run.output
        assert "do not support" not in run.output
    # The cache is in the working folder, but the build's files are not the script's.
    assert "build.log" not in run.output


def test_an_unknown_part_is_refused(rankcheck):
    run = rankcheck("build", "virtual")
    assert (run.status, "virtual-gpus" in run.stderr) == (2, True)


def test_an_absent_interpreter_is_refused(rankcheck):
    run = rankcheck("build", "--python", "/absent")
    assert (run.status, run.stderr.count("--python: ")) == (2, 1)
