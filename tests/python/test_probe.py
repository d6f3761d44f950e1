"""The Python probe sees what a trainer does, however it does it."""

import json
from pathlib import Path

import torch
from traces import read_events

HERE = Path(__file__).parent

HEADER = 'format = 1\nsummary = "For a test."\n'


def findings_of(case):
    return {f"{each['check']}/{each['kind']}" for each in case["findings"]}


def test_steps_of_every_kind(rankcheck, tmp_path):
    precisions = ["fp32", "fp16", "bf16-weights", "fp32", "fp32"]
    for epochs, precision in enumerate(precisions, 1):
        (tmp_path / f"way-{epochs}.toml").write_text(f"""{HEADER}
[job]
epochs = {epochs}
model.architecture = "language"
data.shuffle = false
loss_scale.initial = 1048576.0
[matrix]
strategy = ["single"]
precision = ["{precision}"]
""")
    run = rankcheck(
        *("run", *sorted(tmp_path.glob("way-*.toml")), "--trainer", HERE / "ways_to_step.py"),
        *("--backend", "virtual", "--jobs", 1),
        env={"RANKCHECK_KEEP": tmp_path / "kept"},
    )
    closure, fused, masters, halving, untied = run.cases
    assert [case["verdict"] for case in (closure, fused, masters)] == ["pass"] * 3, run.output
    steps = read_events(tmp_path / "kept" / fused["id"], event="step")
    assert {step["skipped"] for step in steps} == {False, True}
    assert steps[0]["loss_scale"] == 2**20
    assert findings_of(halving) == {"gradient/scaled"}
    assert "gradient/wrong" in findings_of(untied)


def test_mistakes_in_the_optional_features(rankcheck):
    due = {
        "rank0-evaluation": "update/buffers",
        "resume-empty-optimizer": "resume/optimizer-state",
        "shared-noise": "data/same-noise",
        "silent-skip": "gradient/non-finite",
        "uneven-streams": "data/duplicated",
    }
    run = rankcheck(
        *("run", *due, "--trainer", HERE / "careless.py", "--backend", "virtual", "--ranks", 2),
        *("--jobs", 1),
    )
    found = {(case["scenario"], each) for case in run.cases for each in findings_of(case)}
    assert found >= set(due.items()), run.output


def test_a_shard_has_its_place_among_its_own_replica(rankcheck, tmp_path):
    """Plain SGD has no state, so the save tries to make some with a step that must not count."""
    (tmp_path / "hybrid.toml").write_text(f"""{HEADER}
[job]
epochs = 1
data.samples_per_rank = 4
optimizer.algorithm = "sgd"
sharding.max_group_size = 2
checkpoint = {{}}
""")
    run = rankcheck(
        *("run", "hybrid.toml", "--trainer", "torch-fsdp2", "--backend", "gloo", "--ranks", 4),
        env={"RANKCHECK_KEEP": tmp_path / "kept"},
    )
    assert run.status == 0, run.output
    (kept,) = (tmp_path / "kept").iterdir()
    for rank, holders in enumerate([[0, 1], [0, 1], [2, 3], [2, 3]]):
        lines = (kept / f"main/rank-{rank}.trace").read_text().splitlines()
        (step,) = (each for each in map(json.loads, lines) if each["event"] == "step")
        (bias,) = (each for each in step["parameters"] if each["name"] == "output.bias")
        assert bias["after"]["shard"] == {"whole": [2], "offsets": [rank % 2], "holders": holders}


def test_each_rank_has_random_state_of_its_own(rankcheck, tmp_path):
    (tmp_path / "plain.toml").write_text(HEADER)
    (tmp_path / "draws.py").write_text("""
import random, numpy, torch
numpy.random.seed(0)

def train(session):
    draws = [random.random(), numpy.random.random(), torch.rand(()).item()]
    session.report("draws", torch.tensor(draws))
""")
    run = rankcheck(
        *("run", "plain.toml", "--trainer", "draws.py", "--backend", "gloo", "--ranks", "1,2"),
        *("--jobs", 1),
        env={"RANKCHECK_KEEP": tmp_path / "kept"},
    )
    alone, first, second = (
        read_events(tmp_path / "kept" / run.cases[case]["id"], rank, event="claim")[0]["value"]
        for case, rank in [(0, 0), (1, 0), (1, 1)]
    )
    assert torch.equal(alone, first)
    assert (first != second).all()


def test_the_models_are_those_of_cpp(rankcheck, tmp_path):
    """From the same weights and samples, both give the same first loss and gradient."""
    (tmp_path / "both.toml").write_text(f"""{HEADER}
[job]
epochs = 1
data = {{ samples_per_rank = 4, shuffle = false }}
[variants.mlp]
[variants.language]
model = {{ architecture = "language", rare_branch = true }}
""")
    for trainer in ("reference", "torch-ddp"):
        run = rankcheck(
            *("run", "both.toml", "--trainer", trainer, "--backend", "gloo", "--ranks", 1),
            env={"RANKCHECK_KEEP": tmp_path / trainer},
        )
        assert run.status == 0, run.output
    assert len(run.cases) == 2
    for case in (each["id"] for each in run.cases):
        for event in ("forward", "step"):
            (cpp,) = read_events(tmp_path / "reference" / case, event=event)
            (python,) = read_events(tmp_path / "torch-ddp" / case, event=event)
            assert cpp.keys() == python.keys()
            if event == "forward":
                torch.testing.assert_close(python.pop("loss"), cpp.pop("loss"), rtol=1e-6, atol=0)
                assert python == cpp
                continue
            ours, theirs = (
                {each["name"]: each["gradient"] for each in step["parameters"]}
                for step in (python, cpp)
            )
            assert list(ours) == list(theirs)
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-7)


def test_a_sharded_checkpoint_needs_every_ranks_shards(rankcheck, tmp_path):
    """At 3 ranks, one has no row of the output layer. At 2, rank 1's file is emptied."""
    (tmp_path / "saves.toml").write_text(f"{HEADER}[job]\nepochs = 1\ncheckpoint = {{}}\n")
    (tmp_path / "loses_a_shard.py").write_text("""
from rankcheck.trainers import torch_fsdp2_trainer as fsdp

SUPPORTS = fsdp.SUPPORTS

def train(session):
    fsdp.train(session)
    if session.job.ranks == 2 and session.rank == 1:
        (file,) = session.checkpoint_folder.glob("*/__1_*")
        file.write_bytes(b"")
""")
    run = rankcheck(
        *("run", "saves.toml", "--trainer", "loses_a_shard.py", "--backend", "gloo"),
        *("--ranks", "2,3", "--jobs", 1),
    )
    assert [findings_of(case) for case in run.cases] == [{"checkpoint/stale"}, set()]
    assert run.cases[1]["verdict"] == "pass"


def test_a_trainer_with_threads_and_with_wrappers_for_gradients(rankcheck):
    scenario = HERE.parents[1] / "benchmarks/twenty-steps.toml"
    run = rankcheck("run", scenario, "--trainer", HERE / "threads_and_wrappers.py", "--ranks", 2)
    assert run.status == 0, run.output
