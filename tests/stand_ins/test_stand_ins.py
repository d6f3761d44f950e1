"""The virtual GPUs of a CUDA build of torch, under `exec`. A CPU-only torch skips these."""

import ast
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# Of what torch imports from NVIDIA's libraries, these only return constants, or need no GPU.
LEFT_TO_NVIDIA = {"cudaRuntimeGetVersion", "ncclGetErrorString", "ncclGetVersion"}


def cases_in(file):
    tree = ast.parse((HERE / file).read_text())
    return {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef) and n.decorator_list}


@pytest.fixture(scope="module")
def torch_libraries(build):
    code = "import importlib.util as u; print(u.find_spec('torch').origin)"
    origin = subprocess.check_output([build / "bin/python", "-c", code], text=True)
    folder = Path(origin.strip()).with_name("lib")
    if not (folder / "libtorch_cuda.so").exists():
        pytest.skip("the stand-ins are for a CUDA build of torch")
    return folder


@pytest.fixture(scope="module")
def execute(build, torch_libraries):
    def run(*arguments, options=(), **variables):
        command = [
            build / "bin/rankcheck",
            "exec",
            *options,
            "--",
            build / "bin/python",
            *arguments,
        ]
        return subprocess.run(
            command,
            cwd=HERE,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )

    return run


def failures(run):
    return {name: ends for name, ends in map(json.loads, run.stdout.splitlines()) if any(ends)}


@pytest.fixture(scope="module")
def races(execute):
    return execute("races.py")


@pytest.mark.parametrize("name", cases_in("races.py"))
def test_a_race_is_one_finding_with_both_lines(races, name):
    case = cases_in("races.py")[name]
    lines = range(case.lineno, case.end_lineno + 1)
    text = (HERE / "races.py").read_text().splitlines()
    marks = {m[1]: n for n in lines if (m := re.search(r"  # ([a-z-]+)$", text[n - 1]))}
    earlier = marks.pop("earlier")
    pattern = r"streams/(\S+)\n.*?earlier: .*? races.py:(\d+).*?later: .*? races.py:(\d+)"
    found = [(k, int(a), int(b)) for k, a, b in re.findall(pattern, races.stderr, re.DOTALL)]
    assert (races.returncode, failures(races)) == (1, {}), races.stderr
    assert [each for each in found if each[2] in lines] == [
        (k, earlier, n) for k, n in marks.items()
    ]


def test_with_their_waits_the_races_are_gone(execute):
    run = execute("races.py", MENDED="1")
    assert (run.returncode, failures(run)) == (0, {}), run.stderr


def test_a_race_can_be_ignored(execute):
    run = execute("races.py", "columns_interleave", options=["--ignore=streams/missing-wait"])
    assert run.returncode == 0, run.stderr


def test_a_frameworks_own_race_is_shown_as_known(execute):
    run = execute("known_races.py")
    assert (run.returncode, failures(run)) == (0, {}), run.stderr
    assert "a known race is left out: torch's PowerSGD hook" in run.stderr
    assert "a known race is left out: ZeroRedundancyOptimizer" in run.stderr


def test_sound_programs_run(execute):
    run = execute("programs.py", options=["--gpu-memory=1GiB"])
    assert (run.returncode, failures(run)) == (0, {}), run.stderr
    assert len(run.stdout.splitlines()) == len(cases_in("programs.py"))
    assert "600 MiB on GPU 0, 600 MiB on GPU 1" in run.stderr


def test_each_deadlock_is_ended_and_described(execute):
    run = execute("deadlocks.py")
    assert (run.returncode, failures(run).keys()) == (1, cases_in("deadlocks.py").keys())
    assert run.stderr.count("completion/hang") == len(cases_in("deadlocks.py")), run.stderr
    assert re.search(
        r"rank 1: waits at deadlocks.py.*\n +for ncclAllReduce of float32\[5\]", run.stderr
    )


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("torch.cuda.current_blas_handle()", "cublasCreate_v2 of libcublas"),
        ("torch._fused_dropout(x, 0.5)", "aten::_fused_dropout"),
        ("torch.quantize_per_tensor(x, 1.0, 0, torch.qint8)", "quantized"),
    ],
)
def test_what_needs_a_gpu_is_125_even_if_the_error_is_caught(execute, statement, named):
    code = f"import torch\nx = torch.ones(4).cuda()\ntry: {statement}\nexcept Exception: pass"
    run = execute("-c", code)
    assert (run.returncode, named in run.stderr) == (125, True), run.stderr


def test_every_function_that_torch_imports_has_a_stand_in(layout, torch_libraries):
    def symbols(option, *files):
        listing = subprocess.check_output(["nm", "-D", option, *files], text=True)
        return set(re.findall(r" ((?:__cuda|cuda|nccl|cupti)[A-Z]\w+)", listing))

    names = ("c10_cuda", "torch_cuda", "torch_cpu", "torch_python")
    imported = symbols("--undefined-only", *(torch_libraries / f"lib{n}.so" for n in names))
    defined = symbols("--defined-only", layout / "lib/rankcheck/librankcheck_stand_ins.so")
    assert imported - defined == LEFT_TO_NVIDIA


def test_watch_reports_a_race_and_its_probe_hides_none(rankcheck, build, torch_libraries, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, torch, torch.distributed as dist\n"
        "torch.cuda.set_device(rank := int(os.environ['RANK']))\n"
        "dist.init_process_group('nccl')\n"
        "torch.manual_seed(0)\n"
        "model = torch.nn.Linear(4, 1, bias=False).cuda()\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "for batch in torch.randn(4, 2, 8, 4).cuda():\n"
        "    model(batch[rank]).square().mean().backward()\n"
        "    dist.all_reduce(model.weight.grad, async_op=True)\n"
        "    optimizer.step()\n"
        "    optimizer.zero_grad()\n"
    )
    run = rankcheck(
        "watch", "--backend=virtual", "--ranks=2", "--", build / "bin/python", "train.py"
    )
    findings = [(each["kind"], each["source"]) for each in run.cases[0]["findings"]]
    assert ("not-awaited", "train.py:10") in findings, run.output
