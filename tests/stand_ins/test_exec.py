"""`exec` on either emulation."""

import pytest


def test_output_and_status_are_the_commands(rankcheck):
    run = rankcheck("exec", "--", "sh", "-c", "echo out; echo err >&2; exit 3")
    assert (run.status, run.stdout, run.stderr) == (3, "out\n", "err\n")
    assert rankcheck("exec", "--", "sh", "-c", "kill -9 $$").status == 128 + 9


def test_children_have_the_gpus_whatever_their_path(rankcheck, build):
    code = "import torch; print(torch.cuda.device_count(), torch.ones(2, device='cuda:2').sum())"
    run = rankcheck(
        "exec",
        "--gpus=3",
        "--",
        "sh",
        "-c",
        'PYTHONPATH=. "$0" -c "$1"',
        build / "bin/python",
        code,
    )
    assert (run.status, run.stdout) == (0, "3 tensor(2., device='cuda:2')\n"), run.stderr


@pytest.mark.parametrize(
    "statement",
    [
        "dist.init_process_group('vnccl', store=dist.HashStore(), rank=0, world_size=1)",
        "torch.ones(1).to('vgpu:0')",
    ],
)
def test_the_old_name_gets_the_new_one(rankcheck, build, statement):
    code = f"import torch, torch.distributed as dist\n{statement}"
    run = rankcheck("exec", "--", build / "bin/python", "-c", code)
    assert 'the virtual GPUs are "cuda" and "nccl"' in run.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpus=0", "--", "true"], "expected an integer from 1"),
        (["--gpu-memory=24", "--", "true"], "such as 24GiB"),
        (["--", "no-such-program"], "cannot start no-such-program"),
    ],
)
def test_bad_arguments_are_refused(rankcheck, arguments, words):
    run = rankcheck("exec", *arguments)
    assert (run.status, words in run.stderr) == (2, True), run.stderr
