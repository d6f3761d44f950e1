"""To accept a finding of `watch` is to accept that one, and nothing after it."""

import re

import pytest

UNCLEARED = """
    import os, torch

    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for x in (1.0, 2.0, float(os.environ["LAST"])):
        (weight * x).sum().backward()
        optimizer.step()
"""
KNOWN = """
    format = 1
    [[known]]
    scenario = "watch"
    check = "gradient"
    kind = "not-cleared"
    reason = "It is our momentum"
"""


def kinds(findings):
    return [f"{each['check']}/{each['kind']}" for each in findings]


def with_reasons(file):
    file.write_text(re.sub('TODO[^"]*', "We have looked at it", file.read_text()))
    return file


def test_an_accepted_finding_hides_no_later_one(watch, tmp_path):
    (tmp_path / "known.toml").write_text(KNOWN)
    sound_end, nan = {"LAST": "3"}, {"LAST": "nan"}
    assert watch(UNCLEARED, "--known", "known.toml", "--out", "main", env=sound_end).status == 0
    for option in (["--known", "known.toml"], ["--baseline", "main"]):
        run = watch(UNCLEARED, *option, env=nan)
        assert run.status == 1
        assert kinds(run.cases[0]["findings"]) == ["gradient/not-cleared", "loss/non-finite"]


def test_a_consequence_is_shown_stored_and_can_be_accepted(watch, tmp_path):
    nan = {"LAST": "nan"}
    run = watch(UNCLEARED, "--out", "main", "--write-known", "known.toml", env=nan)
    assert kinds(run.cases[0]["findings"]) == ["gradient/not-cleared"]
    assert kinds(run.cases[0]["consequences"]) == ["loss/non-finite"]
    assert re.search(r"then: +loss/non-finite: step 2", run.stdout)
    for option in (["--known", with_reasons(tmp_path / "known.toml")], ["--baseline", "main"]):
        assert watch(UNCLEARED, *option, env=nan).status == 0


@pytest.mark.parametrize("command", ["watch", "run"])
def test_a_run_without_a_step_has_no_verdict_whatever_is_accepted(
    rankcheck, python, tmp_path, command
):
    (tmp_path / "broken.py").write_text("def train(session):\n    raise KeyError\n")
    cases = {
        "watch": ["--", python, "-c", "raise KeyError"],
        "run": ["lost-shuffle", "--trainer", "broken.py", "--backend", "gloo", "--ranks", 2],
    }[command]
    assert rankcheck(command, "--out", "main", "--write-known", "known.toml", *cases).status == 1
    for option in (["--known", with_reasons(tmp_path / "known.toml")], ["--baseline", "main"]):
        run = rankcheck(command, *option, *cases)
        assert run.status == 125, run.output
        assert re.search("no training step|no case came to an optimizer step", run.output)
