"""The build names all that it lacks in one message, before it compiles or installs anything."""

import os
import shutil
import sys

import pytest

TORCH = """
import types
__version__ = {version!r}
version = types.SimpleNamespace(cuda="13.0")
compiled_with_cxx11_abi = lambda: True
distributed = types.SimpleNamespace(
    is_available=lambda: True, is_gloo_available=lambda: {gloo}, is_nccl_available=lambda: True
)
"""


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def site(tmp_path):
    """A folder of packages with a torch that has only one header."""
    write(tmp_path / "site/torch/include/ATen/ATen.h")
    write(tmp_path / "site/torch/version.py")
    return tmp_path / "site"


@pytest.fixture
def configure(cmake_cache, pytestconfig, run, site, tmp_path):
    def refusal(*options, compiler=cmake_cache["CMAKE_CXX_COMPILER"]):
        output = run(
            cmake_cache["CMAKE_COMMAND"],
            *("-S", pytestconfig.rootpath, "-B", tmp_path / "build", "-GNinja"),
            f"-DCMAKE_MAKE_PROGRAM={cmake_cache['CMAKE_MAKE_PROGRAM']}",
            f"-DPython_EXECUTABLE={sys.executable}",
            "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
            *options,
            env={"PYTHONPATH": site, "CXX": compiler},
            status=1,
        )
        assert output.count("CMake Error") == 1, output
        return output.partition("rankcheck cannot be built here")[2]

    return refusal


def test_cmake_names_everything_at_once(configure, site):
    write(site / "torch/__init__.py", TORCH.format(version="2.9.1", gloo=False))
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "tomlplusplus")]
    message = configure(*absent, compiler=shutil.which("false"))
    for words in (
        "GCC 12 or newer",
        "torch 2.11 or newer",
        "A torch with Gloo",
        "torch/csrc/distributed/c10d/ProcessGroup.hpp",
        "apt-get install libcli11-dev",
        "apt-get install libtomlplusplus-dev",
    ):
        assert words in message


def test_cmake_goes_on_without_a_torch(configure, site):
    write(site / "torch/__init__.py", "raise ImportError('No module named torch')")
    message = configure("-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON")
    assert "Install torch first" in message
    assert "libcli11-dev" in message


def test_cmake_names_the_headers_that_the_nccl_backend_lacks(configure, site):
    write(site / "torch/__init__.py", TORCH.format(version="2.99.0", gloo=True))
    write(site / "torch/include/c10/cuda/CUDAFunctions.h", "#include <newly_needed.h>\n")
    write(site / "nvidia/nccl/include/nccl.h")
    toolkit = site / "nvidia/cu13"
    write(toolkit / "include/cuda_runtime_api.h", "#define CUDART_VERSION 13000\n")
    for name in ("include/crt/host_defines.h", "include/nv/target", "lib/libcudart.so.13"):
        write(toolkit / name)
    message = configure("-DRANKCHECK_NCCL=ON").partition("as RANKCHECK_NCCL is ON")[2]
    assert "newly_needed.h" in message
    assert "ProcessGroupNCCL.hpp" in message


@pytest.mark.parametrize(
    ("torch", "lacking"),
    [("cpu", ["conda", "flock", "git"]), ("cuda", ["python3", "GCC 12", "flock", "git"])],
)
def test_make_names_everything_at_once(torch, lacking, pytestconfig, run, tmp_path):
    for tool in ("bash", "cmp", "uname", "grep"):
        os.symlink(shutil.which(tool), tmp_path / tool)
    variables = {"PATH": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache", "CXX": "", "MAKEFLAGS": ""}
    make = [shutil.which("make"), "test", f"TORCH={torch}", f"BUILD={tmp_path}/build", "JOBS=1"]
    output = run(*make, cwd=pytestconfig.rootpath, env=variables, status=2)
    needs = [line for line in output.splitlines() if line.startswith(" - ")]
    assert len(needs) == len(lacking), output
    assert all(any(name in line for line in needs) for name in lacking), output
    assert not (tmp_path / "cache").exists()
