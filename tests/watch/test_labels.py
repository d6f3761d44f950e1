"""A case's label says how the script trains."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
ACCELERATE = """
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator(mixed_precision="bf16")
    model = torch.nn.Linear(4, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    torch.manual_seed(accelerator.process_index)
    for x in torch.randn(2, 8, 4, device=accelerator.device):
        optimizer.zero_grad()
        accelerator.backward(model(x).square().mean())
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("script", "backend", "ranks", "label"),
    [
        ("corpus/meta_init.py", "virtual", 4, ("fsdp+tp", "fp32")),
        ("corpus/sequence_parallel.py", "virtual", 4, ("ddp+tp", "fp32")),
        ("corpus/healthy_pipeline.py", "gloo", 2, ("pp", "fp32")),
        ("corpus/experts.py", "gloo", 2, ("ep", "fp32")),
        ("corpus/healthy_master_weights.py", "gloo", 2, ("ddp", "bf16")),
        ("verdicts/sharded_optimizer_own_batches.py", "virtual", 2, ("zero", "fp32")),
    ],
)
def test_label(rankcheck, python, script, backend, ranks, label):
    run = rankcheck("watch", "--backend", backend, "--ranks", ranks, "--", python, HERE / script)
    assert run.status == 0, run.output
    assert (run.cases[0]["strategy"], run.cases[0]["precision"]) == label
    assert f" {label[0]} {backend} x{ranks} {label[1]}" in " ".join(run.stdout.split())


def test_accelerate_gets_two_ranks_unasked_and_shows_its_autocast(watch):
    run = watch(ACCELERATE, "--backend", "virtual")
    assert run.status == 0, run.output
    assert [run.cases[0][key] for key in ("strategy", "ranks", "precision")] == ["ddp", 2, "bf16"]


def test_results_with_such_a_label_serve_as_a_baseline(rankcheck, python):
    command = ["--ranks", 2, "--", python, HERE / "corpus/healthy_pipeline.py"]
    assert rankcheck("watch", "--out", "main", *command).cases[0]["strategy"] == "pp"
    assert rankcheck("watch", "--baseline", "main", *command).status == 0
