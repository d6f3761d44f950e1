"""What a finding says about a split model, and which trainers run one."""

import re

import pytest

FP32 = ["--precision=fp32", "--backend=gloo"]


def text_of(run):
    (case,) = run.cases
    return "\n".join(
        f"{each['message']}\n{each['detail']}\n{each['likely']}" for each in case["findings"]
    )


def test_a_wrong_factor_is_named_after_its_axis(rankcheck):
    fault = ["--fault=averaged-over-own-replicas", "--variant=pairs"]
    text = text_of(rankcheck("run", "expert-gradient-scale", *fault, *FP32))
    assert "is 2.00 times the expected gradient" in text
    assert "2 is the expert-parallel size" in text


def test_copies_that_drift_are_named_by_their_ranks_and_axis(rankcheck):
    fault = ["--fault=router-not-summed", "--variant=sequence"]
    text = text_of(rankcheck("run", "partial-gradients", *fault, *FP32))
    assert "one value on rank 0, and another on rank 1" in text
    assert "the tensor-parallel ranks do not sum a gradient" in text


def test_another_trainer_skips_them_all(rankcheck, pytestconfig):
    plain = pytestconfig.rootpath / "examples/python/plain_ddp.py"
    run = rankcheck("run", "model-parallel", "--trainer", plain, *FP32)
    assert {case["verdict"] for case in run.cases} == {"skip"}


@pytest.mark.parametrize(
    ("scenario", "variant", "backend"),
    [("partial-export", "resumed", "gloo"), ("partial-gradients", "sequence", "virtual")],
)
def test_torchs_own_parallelism_passes(rankcheck, scenario, variant, backend):
    options = [f"--variant={variant}", f"--backend={backend}", "--precision=fp32"]
    run = rankcheck("run", scenario, "--trainer=torch-parallel", *options)
    assert [case["verdict"] for case in run.cases] == ["pass"], run.output


def test_validate_trains_experts_and_stages_at_full_width(rankcheck, tmp_path):
    options = ["--backend=virtual", "--ranks=3", "--stage=training"]
    run = rankcheck("validate", *options, env={"RANKCHECK_KEEP": tmp_path / "kept"})
    assert run.status == 0, run.output
    traces = "".join(file.read_text() for file in tmp_path.glob("kept/*/main/rank-2.trace"))
    operations = set(re.findall(r'"operation": ?"(\w+)"', traces))
    assert {"all_to_all_single", "send", "recv"} <= operations
