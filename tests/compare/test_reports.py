"""Scripts made from public bug reports: VARIANT=bad has the report's bug, and VARIANT=good not.

`make test` runs a sample. ci/comparisons runs them all, on 2 ranks and on 4.
"""

import os
from pathlib import Path

import pytest

REPORTS = Path(__file__).parent / "reports"
IN_FULL = os.environ.get("RANKCHECK_CORPUS") == "all"

# Each with its report, the finding that is due, and a part of that finding's message.
FAULTS = {
    "asr_stream": ("huggingface/accelerate#4199", "data/missed", "of the 32 samples"),
    "dp_codec": ("espnet/espnet#6284", "update/depends-on-dealing", "quantizer."),
    "dp_detector": ("nickgkan/butd_detr#48", "gradient/scaled", "1 over the number of ranks"),
    "dp_finetune": ("autogluon/autogluon#5003", "update/learning-rate", "learning rate is"),
    "dp_twins": ("lightly-ai/lightly#1977", "gradient/scaled", "1 over the number of ranks"),
    "flow_policy": ("Robbyant/lingbot-vla-v2#41", "data/same-noise", "same random numbers"),
    "item_ranker": ("RUCAIBox/RecBole#1872", "metrics/depends-on-dealing", "a metric"),
    "lora_fsdp": ("hao-ai-lab/FastVideo#1666", "gradient/unsynchronized", "adapter"),
    "mp_experts": ("NVIDIA/Megatron-LM#5956", "gradient/scaled", "is the number of ranks"),
    "mp_residual": ("pytorch/torchtitan#4332", "gradient/scaled", "down_bias"),
    "mp_stages": ("pytorch/torchtitan#596", "gradient/scaled", "layer"),
    "mp_vocab": ("NVIDIA/Megatron-LM#737", "gradient/wrong", "'s gradient differs"),
    "pose_lightning": (
        "Lightning-AI/pytorch-lightning#20340",
        "gradient/unsynchronized",
        "backbone",
    ),
}
SOUND = [*FAULTS, "ok_batchnorm", "ok_scaled_lr"]
SAMPLE_OF_FAULTS = ["asr_stream", "dp_codec", "dp_finetune", "mp_residual"]
SAMPLE_OF_SOUND = ["lora_fsdp", "mp_stages", "ok_batchnorm"]
RANKS = [2, 4] if IN_FULL else [2]


@pytest.fixture
def compare(rankcheck, build):
    def run(name, ranks, variant):
        command = [build / "bin/python", REPORTS / f"{name}.py"]
        return rankcheck("compare", "--ranks", ranks, "--", *command, env={"VARIANT": variant})

    return run


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", FAULTS if IN_FULL else SAMPLE_OF_FAULTS)
def test_the_bug_is_found(compare, name, ranks):
    _, kind, words = FAULTS[name]
    run = compare(name, ranks, "bad")
    found = {f"{f['check']}/{f['kind']}": f["message"] for f in run.cases[0]["findings"]}
    assert (run.status, list(found)) == (1, [kind]), run.output
    assert words in found[kind]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", SOUND if IN_FULL else SAMPLE_OF_SOUND)
def test_the_sound_form_passes(compare, name, ranks):
    run = compare(name, ranks, "good")
    assert run.status == 0, run.output
