"""Each script of verdicts/ gets, on virtual GPUs, the status that its first line gives.

That line says what real GPUs would do, as read from the sources of CUDA's users in torch and of
NCCL. Most scripts come in pairs, a sound one and a faulty one that differ in a line. ci/corpus runs
them all, and `make test` a sample.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent / "verdicts").glob("*.py"))
FINDINGS = {
    "all_labels_masked": "loss/non-finite",
    "clamp_host_limit": "placement/wrong-device",
    "device_id_zero_everywhere": "placement/wrong-device",
    "first_batch_without_all_ranks": "completion/hang",
    "forgotten_ddp": "gradient/unsynchronized",
    "forked_worker_uses_gpu": "completion/crash",
    "no_backward": "update/nothing-learned",
    "randint_same_batches": "data/duplicated",
    "ring_unbatched": "completion/hang",
    "row_reset_on_one_rank": "replicas/weights",
    "sequence_parallel_norm_drifts": "gradient/unsynchronized",
    "sharded_optimizer_same_batches": "data/duplicated",
    "uncleared_then_nan": "gradient/not-cleared",
    "unsynchronized_with_a_send": "gradient/unsynchronized",
}
SAMPLE = {
    "compile_fullgraph",
    "device_id_zero_everywhere",
    "dtensor_random_init",
    "forked_worker_uses_gpu",
    "no_backward",
    "ring_batched",
    "ring_unbatched",
    "sequence_parallel_norm_drifts",
    "sequence_parallel_norm_reduced",
    "sharded_optimizer_same_batches",
}
if os.environ.get("RANKCHECK_CORPUS") != "all":
    SCRIPTS = [script for script in SCRIPTS if script.stem in SAMPLE]


@pytest.fixture(scope="module")
def has_nccl2(build):
    """It connects all of a group's ranks at once. The first lines describe the classic group."""
    code = "import importlib.metadata as m; print(m.version('torch'))"
    version = subprocess.check_output([build / "bin/python", "-c", code], text=True)
    return tuple(map(int, version.split(".")[:2])) >= (2, 15)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_verdict(rankcheck, build, script, has_nccl2):
    ranks, status = map(int, re.match(r"# ranks (\d+), exit (\d+):", script.read_text()).groups())
    if has_nccl2 and script.stem == "first_batch_without_all_ranks":
        status = 0
    options = ["--backend", "virtual", "--ranks", ranks, "--timeout", 300]
    run = rankcheck("watch", *options, "--", build / "bin/python", script)
    kinds = [f"{each['check']}/{each['kind']}" for each in run.cases[0]["findings"]]
    assert (run.status, kinds) == (status, [FINDINGS[script.stem]] if status else []), run.output
