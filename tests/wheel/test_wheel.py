"""One wheel, installed outside the checkout, serves several builds of torch.

These tests compile parts for real, so `make test` leaves them to ci/torches. That names the wheel
in RANKCHECK_WHEEL, with its dependencies beside it, an empty RANKCHECK_CACHE, and in
RANKCHECK_TORCHES the interpreters of two versions of torch.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
WHEEL = Path(os.environ["RANKCHECK_WHEEL"])
PYTHONS = [Path(each) for each in os.environ["RANKCHECK_TORCHES"].split(os.pathsep)]
NO_COMPILER = {"CXX": shutil.which("false")}
WITH_EACH_TORCH = pytest.mark.parametrize("python", PYTHONS, ids=lambda each: each.parents[1].name)


def install(python, *options):
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    subprocess.run([*pip, "--no-index", "--find-links", WHEEL.parent, *options, WHEEL], check=True)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """An environment with the wheel and its dependencies but no torch, as pipx makes."""
    folder = tmp_path_factory.mktemp("wheel") / "an environment"
    venv.create(folder, symlinks=True)
    install(folder / "bin/python")
    return folder


def activated(python, **variables):
    return {"PATH": f"{python.parent}:/usr/bin:/bin", **variables}


def test_the_wheel_is_for_any_python_and_any_torch():
    assert re.search(r"-py3-none-linux_\w+\.whl$", WHEEL.name)
    with zipfile.ZipFile(WHEEL) as wheel:
        (metadata,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        assert "Requires-Dist: torch" not in wheel.read(metadata).decode()
        # conda's torch brings a C++ runtime of its own, which the system's must not get ahead of.
        for name in wheel.namelist():
            assert not name.endswith(".so") or b"libstdc++.so" not in wheel.read(name), name


def test_the_catalog_needs_no_torch_and_a_run_says_that_it_does(rankcheck, tmp_path):
    listed = json.loads(rankcheck("list", "--json", env={"PATH": tmp_path}).stdout)
    files = REPOSITORY.glob("scenarios/**/*.toml")
    assert {entry["name"] for entry in listed} == {file.stem for file in files}

    run = rankcheck("reproduce", "founding", env={"PATH": tmp_path})
    assert (run.status, "has torch. Install torch" in run.stderr) == (125, True), run.output


@WITH_EACH_TORCH
@pytest.mark.parametrize(("command", "kind"), [("watch", "unsynchronized"), ("compare", "scaled")])
def test_gloo_needs_no_compiler(rankcheck, python, command, kind, tmp_path):
    exchange = "dist.all_reduce(model.weight.grad)" if command == "compare" else "pass"
    (tmp_path / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "torch.manual_seed(0)\n"
        "model = torch.nn.Linear(4, 1, bias=False)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "data = torch.utils.data.TensorDataset(torch.randn(64, 4))\n"
        "sampler = torch.utils.data.DistributedSampler(data)\n"
        "for (batch,) in torch.utils.data.DataLoader(data, 8, sampler=sampler):\n"
        "    model(batch).square().mean().backward()\n"
        f"    {exchange}\n"
        "    optimizer.step()\n"
        "    optimizer.zero_grad()\n"
    )
    cache = tmp_path / "cache"
    variables = {"PATH": "/usr/bin:/bin", "RANKCHECK_CACHE": cache, **NO_COMPILER}
    run = rankcheck(command, "--ranks=2", "--backend=gloo", "--", python, "train.py", env=variables)
    assert run.status == 1, run.output
    assert run.cases[0]["findings"][0]["kind"] == kind
    assert not cache.exists()


@WITH_EACH_TORCH
def test_the_readmes_finding(rankcheck, python, tmp_path):
    readme = (REPOSITORY / "README.md").read_text()
    command, shown = re.search(r"\$ rankcheck (watch .*)\nFAIL.*\n([^`]+)```", readme).groups()
    shutil.copy(REPOSITORY / "examples/watch" / command.split()[-1], tmp_path)

    # The two ranks share one build, whose time does not count as the script's.
    arguments = shlex.split(command.replace("watch", "watch --timeout 30", 1))
    first = rankcheck(*arguments, env=activated(python))
    assert (first.status, shown in first.stdout) == (1, True), first.output
    assert first.stderr.count("rankcheck: building virtual-gpus for torch") == 1

    again = rankcheck(*arguments, env=activated(python, **NO_COMPILER))
    assert (again.status, shown in again.stdout, again.stderr) == (1, True, ""), again.output
    assert rankcheck("report", again.out, env={"PATH": tmp_path}).status == 0
    assert again.cases[0]["findings"][0]["message"] in (again.out / "summary.md").read_text()


def test_an_installation_in_any_folder_uses_its_own_tools(tmp_path):
    """A bin/ lies three folders above site-packages, and it need not be the user's elsewhere."""
    target = tmp_path / "a/b/target"
    install(sys.executable, "--target", target)
    (tools := tmp_path / "bin").mkdir()
    for name in ("cmake", "ninja", "python"):
        (tools / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/started")
        (tools / name).chmod(0o755)
    variables = {"PYTHONPATH": target, "RANKCHECK_CACHE": tmp_path / "cache", **NO_COMPILER}
    for command in (
        [PYTHONS[0], "-c", "from rankcheck import virtual_gpus; virtual_gpus.install()"],
        [target / "rankcheck/bin/rankcheck", "build"],  # As find_package starts it.
    ):
        done = subprocess.run(
            command,
            cwd=target,
            env=activated(PYTHONS[0], **variables),
            capture_output=True,
            text=True,
            check=False,
        )
        assert "No C++ compiler" in done.stderr
    assert not (tmp_path / "started").exists()


def test_the_two_torches_differ():
    script = "import importlib.metadata as m; print(m.version('torch'))"
    assert len({subprocess.check_output([each, "-c", script]) for each in PYTHONS}) == 2


def test_reproduce_builds_what_it_needs_and_no_more(rankcheck, tmp_path):
    # As on a machine without CUDA's headers, which is what `pip install torch` leaves.
    (tmp_path / "no-headers.cmake").write_text("set(RANKCHECK_NCCL OFF)")
    variables = activated(PYTHONS[0], CMAKE_TOOLCHAIN_FILE=tmp_path / "no-headers.cmake")
    run = rankcheck("reproduce", "founding", env=variables, timeout=3000)
    assert run.status == 0, run.output
    assert any(case["fault"] and case["findings"] for case in run.cases)
    assert {"gloo", "virtual"} <= {c["backend"] for c in run.cases if c["verdict"] == "pass"}

    built = json.loads(rankcheck("build", "library", "--json", env=variables).stdout)
    assert built["ready"] == ["virtual-gpus", "library", "reference"]

    run = rankcheck("reproduce", "scaled-loss", "--backend=nccl", env=variables)
    assert (run.status, "cuda-toolkit[cccl,crt]" in run.output) == (125, True), run.output


def test_a_cpp_trainer_finds_the_package(rankcheck, build, tmp_path):
    variables = os.environ | activated(PYTHONS[0])
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(user CXX)\n"
        "find_package(rankcheck 0.1 REQUIRED)\n"
        f"add_executable(trainer {REPOSITORY}/examples/cpp/trainer.cpp)\n"
        "target_link_libraries(trainer PRIVATE rankcheck::rankcheck)\n"
    )
    site_packages = next(build.glob("lib/python*/site-packages"))
    for words in (["-GNinja", "-Bout", f"-DCMAKE_PREFIX_PATH={site_packages}"], ["--build", "out"]):
        subprocess.run(["cmake", *words], cwd=tmp_path, env=variables, check=True)

    options = ["--trainer=out/trainer", "--backend=gloo,virtual", "--ranks=2"]
    run = rankcheck("run", "gradient-sync", *options, env=activated(PYTHONS[0]))
    assert run.status == 0, run.output
