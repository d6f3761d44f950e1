"""What `compare` makes of each sound script of watch's corpus. Only ci/comparisons runs them.

A script passes unless outcomes.toml says otherwise, and why.
"""

import importlib.util
import os
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OUTCOMES = tomllib.loads((HERE / "outcomes.toml").read_text())

spec = importlib.util.spec_from_file_location("corpus", HERE.parent / "watch/test_corpus.py")
corpus = importlib.util.module_from_spec(spec)
spec.loader.exec_module(corpus)

SOUND = corpus.MANIFEST["healthy"] + corpus.sound_forms()


def test_each_outcome_is_of_a_script_and_says_why():
    names = {entry["name"] for entries in corpus.MANIFEST.values() for entry in entries}
    assert OUTCOMES.keys() <= names
    assert all(outcome.keys() in ({"finding", "why"}, {"reason"}) for outcome in OUTCOMES.values())


if os.environ.get("RANKCHECK_CORPUS") == "all":

    @pytest.mark.parametrize("entry", SOUND, ids=lambda entry: entry["name"])
    def test_a_sound_script(rankcheck, build, tmp_path, entry):
        script = Path(entry["script"]).name
        (tmp_path / script).write_text(corpus.text_of(entry, "mend"))
        options = ["--ranks", entry.get("ranks", 2), "--backend", entry["backend"]]
        command = [build / "bin/python", script, *entry["args"]]
        run = rankcheck("compare", *options, "--timeout", 300, "--", *command)
        (case,) = run.cases
        kinds = [f"{each['check']}/{each['kind']}" for each in case["findings"]]
        outcome = OUTCOMES.get(entry["name"], {})
        if "finding" in outcome:
            assert (run.status, kinds) == (1, [outcome["finding"]]), run.output
        else:
            assert run.status == (125 if outcome else 0), run.output
            assert outcome.get("reason", "") in (case["reason"] or "")
