"""What a machine with real GPUs needs of a rank server, as far as one without them can show."""

import json

import pytest

ONE = ["run", "lost-shuffle", "--ranks=2"]

SPY = """\
import json, os, pathlib
names = ("CUDA_VISIBLE_DEVICES", "PYTORCH_NVML_BASED_CUDA_CHECK")
seen = pathlib.Path(os.environ["RANKCHECK_BACKEND"] + ".json")
seen.write_text(json.dumps([os.environ.get(name) for name in names]))
raise SystemExit
"""


def test_a_list_of_real_gpus_does_not_number_the_virtual_ones(rankcheck):
    run = rankcheck(*ONE, "--backend=virtual", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert run.status == 0, run.output


@pytest.mark.parametrize(("backend", "visible"), [("gloo", ""), ("nccl", "2,3")])
def test_a_trainer_is_imported_where_it_cannot_start_a_gpu(rankcheck, tmp_path, backend, visible):
    (tmp_path / "spy.py").write_text(SPY)
    rankcheck(*ONE, "--trainer=spy.py", f"--backend={backend}", env={"CUDA_VISIBLE_DEVICES": "2,3"})
    assert json.loads((tmp_path / f"{backend}.json").read_text()) == [visible, "1"]


def test_a_trainer_that_starts_cuda_as_it_is_imported_is_told_so(rankcheck, tmp_path):
    text = "import torch\ntorch.cuda._initialized = True\ndef train(session): pass\n"
    (tmp_path / "eager.py").write_text(text)
    run = rankcheck(*ONE, "--trainer=eager.py", "--backend=nccl")
    assert run.status == 125
    assert "Importing the trainer eager started CUDA" in run.stderr
