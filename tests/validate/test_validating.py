"""`rankcheck validate` on sound hardware, and on bad input."""

import json
import shlex

import pytest

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ONE_DEVICE = ("validate", "--backend", "virtual", "--ranks", 1, "--stage", "arithmetic")


def test_with_no_gpu_it_says_so_first_and_validates_the_cpus(rankcheck):
    run = rankcheck("validate", "--ranks", 3, env=NO_GPU)
    assert run.status == 0, run.output
    assert run.stdout.startswith("No GPU: this validates CPUs and the network over gloo")
    assert "ACCEPTED: 3 CPU ranks on 1 host, at the quick level" in run.stdout
    ran = [case for case in run.cases if case["variant"] != "pairs"]  # Three ranks make none.
    assert {(case["backend"], case["ranks"], case["verdict"]) for case in ran} == {
        ("gloo", 3, "pass")
    }
    stages, training = ran[:4], ran[4:]
    assert [case["scenario"] for case in stages] == [
        "inventory",
        "collectives",
        "links",
        "arithmetic",
    ]
    assert {(case["strategy"], case["precision"]) for case in stages} == {(None, None)}
    assert training
    assert all("gradient" in case["judged"] for case in training)

    hardware = run.results["hardware"]
    assert hardware["suspects"] == []
    assert len({(link["from"], link["to"]) for link in hardware["links"]}) == 6
    for operation in {each["operation"] for each in hardware["collectives"]}:
        own = [each for each in hardware["collectives"] if each["operation"] == operation]
        sizes = {each["bytes"] for each in own}
        assert 0 in sizes
        assert any(size % 2 for size in sizes)
        assert len({each["dtype"] for each in own}) >= 5
        assert any(each["busbw"] for each in own)


def test_expect_gpus_fails_a_machine_with_none(rankcheck):
    run = rankcheck("validate", "--expect-gpus", 8, "--stage", "inventory", env=NO_GPU)
    assert run.status == 1, run.output
    [finding] = run.cases[0]["findings"]
    assert (finding["kind"], finding["expected"], finding["observed"]) == ("too-few-gpus", 8, 0)
    again = rankcheck(*shlex.split(run.cases[0]["rerun"])[1:], env=NO_GPU)
    assert again.cases[0]["findings"] == [finding]


def test_a_backend_that_is_absent_passes_nothing(rankcheck):
    run = rankcheck("validate", "--backend", "nccl", env=NO_GPU)
    assert run.status == 125, run.output
    assert {case["verdict"] for case in run.cases} == {"error", "skip"}
    assert "NO VERDICT" in run.stdout


def test_a_stage_that_is_asked_for_and_cannot_run_is_no_pass(rankcheck):
    run = rankcheck("validate", "--backend", "gloo", "--ranks", 1, "--stage", "links")
    assert run.status == 125, run.output
    assert [case["verdict"] for case in run.cases] == ["pass", "skip", "skip", "skip", "skip"]
    assert "links did not run: there is only one rank" in run.stderr


def test_a_soak_goes_on_beyond_the_least_that_it_does(rankcheck):
    def runs(*options):
        run = rankcheck(*ONE_DEVICE, *options)
        assert run.status == 0, run.output
        return run.results["hardware"]["arithmetic"][0]["runs"]

    assert runs("--duration", "4s") > runs()


def test_like_holds_a_machine_against_an_accepted_one(rankcheck, tmp_path):
    accepted = rankcheck(*ONE_DEVICE, "--out", "accepted")
    assert accepted.status == 0, accepted.output
    like = (*ONE_DEVICE, "--like", "accepted/results.json")
    assert rankcheck(*like).status == 0

    # With no peer, only the accepted machine can show that it is slow.
    slow = rankcheck(*like, env={"_RANKCHECK_DEFECT": "slow 0 10"})
    assert slow.status == 1, slow.output
    assert [each["kinds"] for each in slow.results["hardware"]["suspects"]] == [
        ["hardware/unlike-speed"]
    ]

    def refusal(*words):
        run = rankcheck("validate", "--backend", "virtual", *words)
        assert run.status == 2, run.output
        return run.stderr

    assert "did not pass" in refusal("--like", slow.out, "--out", "other")
    assert "would replace" in refusal("--like", "accepted", "--out", "accepted")
    assert "is of 1 rank on virtual" in refusal("--like", "accepted", "--ranks", 2)
    accepted.results["hardware"]["arithmetic"][0]["rank"] = 7
    (tmp_path / "damaged.json").write_text(json.dumps(accepted.results))
    assert "damaged" in refusal("--like", "damaged.json")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--level long", "quick, standard, soak"),
        ("--level soak", "needs a --duration"),
        ("--level quick --duration 1m", "is for --level soak"),
        ("--duration 0", "such as 90s"),
        ("--duration nan", "such as 90s"),
        ("--duration h", "such as 90s"),
        ("--expect-gpus 0", "from 1 to 64"),
        ("--expect-gpus 1 --backend gloo", "no GPU"),
        ("--ranks 2,4", "from 1 to 64"),
        ("--backend gloo-cuda", "nccl, gloo, virtual"),
        ("--stage burn", "collectives"),
        ("--like absent.json", "absent.json"),
        ("--like foreign.json", "not a results.json of rankcheck"),
        ("--like run.json", "not of `validate`"),
    ],
)
def test_bad_input_is_refused(rankcheck, tmp_path, words, complaint):
    (tmp_path / "foreign.json").write_text('{"benchmarks": []}')
    (tmp_path / "run.json").write_text('{"format": 1, "command": "run", "cases": []}')
    run = rankcheck("validate", *words.split())
    assert (run.status, run.results) == (2, None)
    assert complaint in run.stderr
