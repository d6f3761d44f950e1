"""The virtual GPUs from Python. They go in before torch, so the cases run in another process."""

import ast
import json
import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent

CASES = [
    node.name
    for file in sorted(HERE.glob("cases_*.py"))
    for node in ast.parse(file.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith(("case_", "poser_case_"))
]


@pytest.fixture(scope="module")
def environment(layout):
    return os.environ | {
        "PYTHONPATH": str(layout / "share/rankcheck/python"),
        "OMP_NUM_THREADS": "1",
    }


@pytest.fixture(scope="module")
def library(layout):
    return layout / "lib/librankcheck.so"


@pytest.fixture(scope="module")
def python(build, environment):
    def run(code):
        command = [build / "bin/python", "-c", code]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300, check=False
        )

    return run


@pytest.fixture(scope="module")
def poses_as_cuda(python):
    answer = python("from rankcheck import virtual_gpus; print(virtual_gpus.torch_has_cuda())")
    return not ast.literal_eval(answer.stdout)


@pytest.fixture(scope="module")
def server(build, library, environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    with subprocess.Popen(
        [build / "bin/python", HERE / "case_server.py", library, folder],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.mark.parametrize("name", CASES)
def test_case(server, poses_as_cuda, name):
    if name.startswith("poser_") and not poses_as_cuda:
        pytest.skip("this torch runs on the stand-ins")
    print(name, file=server.stdin, flush=True)
    result = json.loads(server.stdout.readline())
    assert set(result["statuses"]) == {0}, result["log"]


def test_installing_after_torch_is_imported_is_refused(python, library):
    late = python(
        f"import torch; from rankcheck import virtual_gpus; virtual_gpus.install({str(library)!r})"
    )
    assert "RuntimeError: too late" in late.stderr


def test_settings_need_an_installation(python):
    early = python("from rankcheck import virtual_gpus; virtual_gpus.set_device_count(2)")
    assert "call install() first" in early.stderr


@pytest.mark.parametrize(
    ("statement", "status", "named"),
    [
        ("backend.comm_split_count()", 125, "ProcessGroupNCCL.comm_split_count"),
        ("dist.group.WORLD._enable_collectives_timing()", 125, "enableCollectivesTiming"),
        ("from torch._C._distributed_c10d import ProcessGroupNCCL", 125, "ProcessGroupNCCL"),
        ("dist.recv(torch.ones(1).cuda())", 1, "recvAnysource"),  # NCCL cannot either.
    ],
    ids=["attribute", "method", "import", "not on NCCL either"],
)
def test_watch_blames_no_script_for_what_they_lack(
    statement, status, named, rankcheck, build, poses_as_cuda, tmp_path
):
    if not poses_as_cuda:
        pytest.skip("on the stand-ins, torch has all of these itself")
    (tmp_path / "script.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('nccl')\n"
        "backend = dist.group.WORLD._get_backend(torch.device('cuda'))\n"
        f"{statement}\n"
    )
    run = rankcheck(
        "watch", "--backend=virtual", "--ranks=1", "--", build / "bin/python", "script.py"
    )
    assert run.status == status, run.output
    assert named in run.output
