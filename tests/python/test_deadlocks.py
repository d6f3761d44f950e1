"""Ranks that wait for each other are stopped on the evidence of their traces, not by a timeout."""

import json
from pathlib import Path

import pytest

TRAINER = Path(__file__).with_name("deadlocks.py")
SCENARIO = Path(__file__).parents[2] / "benchmarks/twenty-steps.toml"


@pytest.fixture
def meet(rankcheck):
    def run(seed, backend):
        options = ["--ranks", 2, "--backend", backend, "--seed", seed, "--jobs", 1]
        return rankcheck("run", SCENARIO, "--trainer", TRAINER, *options)

    return run


@pytest.mark.parametrize(
    ("seed", "backend", "waits_in", "likely"),
    [
        (1, "virtual", "collective 0, all_reduce(float32[2], sum), for rank 1", "different orders"),
        (2, "gloo", "transfer 0, recv(float32[2], peer 1), for rank 1", "both receive first"),
        (3, "gloo", "transfer 0, recv(float32[2], peer 1, tag 1), for rank 1", "other half"),
    ],
    ids=["crossed-groups", "both-receive", "other-tags"],
)
def test_a_deadlock(meet, seed, backend, waits_in, likely):
    run = meet(seed, backend)
    assert run.status == 1, run.output
    (finding,) = run.cases[0]["findings"]
    assert finding["kind"] == "hang"
    assert f"rank 0: waiting in {waits_in}" in finding["detail"]
    assert likely in finding["likely"]
    outcome = json.loads((run.out / run.cases[0]["id"] / "main/outcome.json").read_bytes())
    assert outcome["timed_out_after_s"] is None


def test_ranks_that_work_on_beside_their_receives_are_left_to_finish(meet):
    run = meet(4, "gloo")
    assert run.status == 0, run.output
