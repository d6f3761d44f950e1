"""`--known`, `--write-known` and `--list`, on a fault that shows in two ways."""

import shlex
import tomllib

import pytest

RUN = ["run", "gradient-sync", "--backend=gloo", "--ranks=2"]
BROKEN = [*RUN, "--fault=no-sync-on-last"]

ENTRY = """\
format = 1

[[known]]
scenario = "gradient-sync"
check = "replicas"
kind = "weights"
reason = "Each rank has a model of its own."
"""


@pytest.fixture
def known(tmp_path):
    file = tmp_path / "our deviations.toml"
    file.write_text(ENTRY)
    return file


def test_a_written_file_accepts_its_run_once_the_reasons_are_in(rankcheck, tmp_path):
    file = tmp_path / "known.toml"
    assert rankcheck(*BROKEN, "--write-known", file.name).status == 1
    draft = file.read_text()
    entries = tomllib.loads(draft)["known"]
    assert {(each["check"], each["kind"]) for each in entries} == {
        ("gradient", "unsynchronized"),
        ("replicas", "weights"),
    }

    refused = rankcheck(*BROKEN, "--known", file.name)
    assert refused.status == 2
    assert "known.toml:11: known.reason: this is still the placeholder" in refused.stderr

    filled = draft.replace(entries[0]["reason"], "Local SGD.")
    file.write_text(filled, encoding="utf-8-sig", newline="\r\n")
    run = rankcheck(*BROKEN, "--known", file.name)
    assert run.status == 0, run.output
    (case,) = run.cases
    assert (case["verdict"], len(case["findings"])) == ("known", 2)
    assert set(case["known"].values()) == {"Local SGD."}
    assert run.results["unmatched_known"] == []

    again = rankcheck(*shlex.split(case["rerun"])[1:], "--out=again")
    assert [each["verdict"] for each in again.cases] == ["known"]


def test_a_new_finding_fails_and_stands_apart_from_the_known_one(rankcheck, known):
    run = rankcheck(*BROKEN, "--known", known)
    assert run.status == 1, run.output
    assert run.cases[0]["known"] == {"replicas/weights": "Each rank has a model of its own."}
    assert "  gradient:    step 0, rank 0, " in run.stdout
    assert "  known:       replicas/weights: step 0, rank 1, " in run.stdout
    assert "  replicas: " not in run.stdout


def test_an_entry_that_matches_nothing_is_reported_and_does_not_fail(rankcheck, known):
    run = rankcheck(*RUN, "--known", known.name)
    assert run.status == 0, run.output
    place = "our deviations.toml:3"
    assert run.results["unmatched_known"] == [
        {"place": place, "scenario": "gradient-sync", "check": "replicas", "kind": "weights"}
    ]
    assert f"gradient-sync  replicas/weights  {place}" in run.stdout


def test_a_misspelt_scenario_gets_a_warning(rankcheck, known):
    known.write_text(ENTRY.replace("gradient-sync", "gradient-synk"))
    run = rankcheck(*RUN, "--list", "--known", known.name)
    assert ".toml:3: unknown scenario 'gradient-synk' (did you mean 'gradient-sync'?)" in run.stderr


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--write-known", "our deviations.toml", "exists, and is never overwritten"),
        ("--write-known", "nowhere/known.toml", "cannot write nowhere/known.toml"),
        ("--known", "absent.toml", "cannot read absent.toml"),
        ("--known", "lightening", "did you mean 'lightning'?"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(rankcheck, known, option, value, message):
    run = rankcheck(*BROKEN, option, value)
    assert (run.status, run.results) == (2, None)
    assert message in run.stderr
    assert known.read_text() == ENTRY


def test_list_gives_each_case_its_command_and_runs_none(rankcheck):
    run = rankcheck(*RUN, "--backend=nccl", "--list", "--known=lightning")
    assert (run.status, run.results, run.stderr) == (0, None, "")
    assert run.stdout.splitlines() == [
        f"gradient-sync.ddp.{backend}.2.fp32\trankcheck run gradient-sync --strategy ddp "
        f"--backend {backend} --ranks 2 --precision fp32 --known lightning"
        for backend in ("gloo", "nccl")
    ]
