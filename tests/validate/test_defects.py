"""Faulty virtual GPUs, as harness/backends/virtual/defects.h makes them, must be named."""

import pytest

HARDWARE = ("--stage", "collectives,links,arithmetic")


@pytest.fixture
def validate(rankcheck):
    def run(defect, ranks, *options):
        words = ("validate", "--backend", "virtual", "--ranks", ranks, *options)
        result = rankcheck(*words, env={"_RANKCHECK_DEFECT": defect})
        assert result.status == 1, result.output
        assert "REJECTED" in result.stdout
        return result

    return run


def suspects(run):
    found = run.results["hardware"]["suspects"]
    return [(each["part"], each["ranks"], *each["kinds"]) for each in found]


def with_verdict(run, verdict):
    return {case["scenario"] for case in run.cases if case["verdict"] == verdict}


@pytest.mark.parametrize(("ranks", "device", "product"), [(4, 0, 1), (8, 5, 211)])
def test_one_flipped_bit(validate, ranks, device, product):
    run = validate(f"flip {device} {product}", ranks, *HARDWARE)
    assert suspects(run) == [("device", [device], "hardware/unrepeatable")]
    assert with_verdict(run, "fail") == {"arithmetic"}
    assert f"virtual GPU {device} of" in run.stdout.split("REJECTED")[1]


@pytest.mark.parametrize(("ranks", "sender", "receiver"), [(4, 3, 1), (8, 2, 6)])
def test_a_corrupting_link(validate, ranks, sender, receiver):
    run = validate(f"corrupt-link {sender} {receiver}", ranks, *HARDWARE)
    assert suspects(run) == [("link", sorted([sender, receiver]), "hardware/wrong-elements")]
    assert with_verdict(run, "fail") == {"collectives", "links"}
    assert with_verdict(run, "pass") == {"inventory", "arithmetic"}
    links = run.results["hardware"]["links"]
    wrong = [(link["from"], link["to"]) for link in links if link["tally"]["wrong"]]
    assert wrong == [(sender, receiver)]


@pytest.mark.parametrize(("ranks", "device"), [(4, 2), (8, 7)])
def test_an_unwritten_tail(validate, ranks, device):
    run = validate(f"tail {device} 16", ranks, "--stage", "collectives,links")
    assert suspects(run) == [("device", [device], "hardware/unwritten")]
    assert with_verdict(run, "fail") == {"collectives", "links"}
    figures = run.results["hardware"]["collectives"]
    assert len({each["operation"] for each in figures if each["tally"]["unwritten"]}) == 6


@pytest.mark.parametrize(("ranks", "device"), [(4, 1), (8, 4)])
def test_a_slow_device(validate, ranks, device):
    run = validate(f"slow {device} 6", ranks, *HARDWARE)
    assert suspects(run) == [("device", [device], "hardware/straggler")]
    assert with_verdict(run, "fail") == {"arithmetic"}


@pytest.mark.parametrize(("ranks", "device"), [(4, 3), (8, 0)])
@pytest.mark.parametrize(("kernel", "stage"), [(1, "inventory"), (200, "collectives")])
def test_a_dead_device(validate, ranks, device, kernel, stage):
    run = validate(f"dead {device} {kernel}", ranks, *HARDWARE)
    assert suspects(run) == [("device", [device], "hardware/dead-device")]
    [failed] = [case for case in run.cases if case["verdict"] == "fail"]
    assert (failed["scenario"], [each["rank"] for each in failed["findings"]]) == (stage, [device])
    assert "unspecified launch failure" in failed["log_tails"][device]
    assert with_verdict(run, "pass") <= {"inventory"}
    assert "arithmetic (a device is dead)" in run.stdout


def test_nothing_trains_over_a_corrupting_link(validate):
    run = validate("corrupt-link 0 1", 2, "--stage", "links,training")
    assert {case["verdict"] for case in run.cases if case["trainer"] == "reference"} == {"skip"}
    assert "training (the ranks cannot exchange data)" in run.stdout


def test_a_device_that_stops_answering(validate):
    run = validate("stuck 2 100", 4, "--stage", "arithmetic", "--timeout", 4)
    assert suspects(run) == [("device", [2], "hardware/dead-device")]


def test_a_link_that_stops_answering(validate):
    run = validate("dead-link 0 2", 4, "--stage", "links", "--timeout", 4)
    assert suspects(run) == [("link", [0, 2], "completion/hang")]


def test_a_slow_link(validate):
    run = validate("slow-link 2 0", 4, "--stage", "links")
    assert suspects(run) == [("link", [0, 2], "hardware/slow-link")]


def test_the_oracle_settles_it_between_two_devices(validate):
    run = validate("miscompute 0 0", 2, "--stage", "arithmetic")
    assert suspects(run) == [("device", [0], "hardware/wrong-result")]
