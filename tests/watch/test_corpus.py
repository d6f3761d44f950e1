"""Each fault of the corpus gives its one finding, and no sound or healthy script gives any.

Only the entries with `sample = true` run, and a faulty one only in its faulty form. ci/corpus runs
them all.
"""

import os
import tomllib
from pathlib import Path

import pytest

CORPUS = Path(__file__).parent / "corpus"
MANIFEST = tomllib.loads((CORPUS / "corpus.toml").read_text())
IN_FULL = os.environ.get("RANKCHECK_CORPUS") == "all"


def text_of(entry, edits):
    text = (CORPUS / entry["script"]).read_text()
    for edit in entry.get(edits, []):
        assert text.count(edit["replace"]) == 1, edit["replace"]
        text = text.replace(edit["replace"], edit["with"])
    return text


def chosen(entries):
    return [pytest.param(e, id=e["name"]) for e in entries if IN_FULL or e.get("sample")]


def sound_forms():
    """Several faults may break one script."""
    forms = {(text_of(e, "mend"), e.get("ranks"), e["backend"]): e for e in MANIFEST["faulty"]}
    return list(forms.values()) if IN_FULL else []


@pytest.fixture
def watch(rankcheck, build, tmp_path):
    def run(entry, text):
        script = Path(entry["script"]).name
        (tmp_path / script).write_text(text)
        ranks = ["--ranks", entry["ranks"]] if "ranks" in entry else []
        command = [build / "bin/python", script, *entry["args"]]
        return rankcheck(
            "watch", *ranks, "--backend", entry["backend"], "--timeout", 300, "--", *command
        )

    return run


@pytest.mark.parametrize("entry", chosen(MANIFEST["faulty"]))
def test_fault_is_caught(watch, entry):
    text = text_of(entry, "break")
    run = watch(entry, text)
    print(run.output)
    assert run.status == 1
    [finding] = run.cases[0]["findings"]
    assert (finding["check"], finding["kind"]) == (entry["check"], entry["kind"])
    script, line = finding["source"].split(":")
    assert script == Path(entry["script"]).name
    assert entry.get("line", "") in text.splitlines()[int(line) - 1]


@pytest.mark.parametrize("entry", chosen(MANIFEST["healthy"] + sound_forms()))
def test_no_false_alarm(watch, entry):
    run = watch(entry, text_of(entry, "mend"))
    print(run.output)
    assert run.status == 0
    due = {"completion", "gradient", "update"} - set(entry.get("without", []))
    assert due <= set(run.cases[0]["judged"])


@pytest.mark.parametrize("entry", chosen(MANIFEST["undecided"]))
def test_no_verdict_where_the_intent_cannot_be_told(watch, entry):
    run = watch(entry, text_of(entry, "mend"))
    print(run.output)
    assert (run.status, run.cases[0]["findings"]) == (125, [])
    assert entry["reason"] in run.cases[0]["reason"]


def test_every_fault_has_its_kind_and_edits_that_apply():
    for entry in MANIFEST["faulty"]:
        assert {"check", "kind"} <= entry.keys(), entry["name"]
        faulty, sound = text_of(entry, "break"), text_of(entry, "mend")
        assert faulty != sound, entry["name"]
        compile(faulty, entry["name"], "exec")
        compile(sound, entry["name"], "exec")
