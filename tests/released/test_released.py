"""What users have stored with a release, or written against one. See docs/files.md."""

import inspect
import json
import pkgutil
import re
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NAMES = json.loads((HERE / "names.json").read_bytes())
CRASH = "every-key.saved.ddp.gloo.2.fp32.rank0-logger-name"
BROKEN = ["every-key.toml", "--fault=rank0-logger-name", "--variant=saved,streamed", "--no-config"]


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(HERE / "format-1", tmp_path, dirs_exist_ok=True)


def slowed(time):
    return f"{time[1]}{float(time[2]) * 1e4}"


def verdicts(run):
    return [case["verdict"] for case in run.cases]


def test_a_scenario_file(rankcheck):
    run = rankcheck("reproduce", "every-key.toml", "--no-config")
    assert (run.status, verdicts(run)) == (0, ["pass"] * 9), run.output
    assert [case["id"] for case in run.cases if case["caught_by"]] == [CRASH]


@pytest.mark.parametrize("option", ["--known=known.toml", "--baseline=run"])
def test_accepted_findings(rankcheck, option):
    run = rankcheck("run", *BROKEN, option)
    assert (run.status, verdicts(run)) == (0, ["known", "pass"]), run.output


def test_failures_to_run_again(rankcheck):
    run = rankcheck("run", "--failed=run", "--no-config")
    assert (run.status, [case["id"] for case in run.cases]) == (1, [CRASH]), run.output


@pytest.mark.browser
@pytest.mark.parametrize(
    ("command", "words"),
    [("run", "Expected String"), ("watch", "NCCL refuses"), ("validate", "2 passed, 3")],
)
def test_results_to_report(rankcheck, tmp_path, command, words):
    run = rankcheck("report", command)
    assert run.status == 0, run.output
    assert words in (tmp_path / command / "summary.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "taken"),
    [
        (
            ["run", "--fault=rank0-logger-name"],
            "--known known.toml --baseline run --ranks 2 --backend gloo --strategy ddp --precision"
            " fp32 --variant saved,streamed --seed 3 --jobs 2 --timeout 90 --repeat 2 --out out",
        ),
        (
            ["validate"],
            "--level quick --stage collectives --backend gloo --ranks 2 --like validate",
        ),
    ],
)
def test_settings(rankcheck, tmp_path, arguments, taken):
    # So that no machine is slower than the one that was stored.
    like = tmp_path / "validate/results.json"
    like.write_text(re.sub(r'("(?:best|median)_s":)([^,}]+)', slowed, like.read_text()))
    run = rankcheck(*arguments)
    assert taken in run.stdout
    assert run.status == 0, run.output


def test_settings_of_watch(rankcheck):
    run = rankcheck("watch", "--", "python", "-c", "pass")
    assert "--steps 5 --timeout 120 --ignore data,update/never-updated --python" in run.stdout


@pytest.mark.parametrize("command", NAMES["options"])
def test_options(rankcheck, command):
    options = re.findall(r"--[a-z-]+", rankcheck(command, "--help").stdout)
    assert set(NAMES["options"][command].split()) <= set(options)


def test_scenarios_and_faults(rankcheck):
    now = {each["name"]: each["faults"] for each in json.loads(rankcheck("list", "--json").stdout)}
    for scenario, faults in NAMES["faults"].items():
        assert set(faults.split()) <= set(now[scenario])


def test_kinds(rankcheck, tmp_path):
    entries = [
        f'{{ scenario = "every-key", check = "{check}", kind = "{kind}", reason = "Released." }},\n'
        for check, kinds in NAMES["kinds"].items()
        for kind in kinds.split()
    ]
    (tmp_path / "all.toml").write_text(f"format = 1\nknown = [\n{''.join(entries)}]")
    run = rankcheck("run", "every-key.toml", "--known=all.toml", "--list", "--no-config")
    assert run.status == 0, run.output


@pytest.mark.parametrize("name", NAMES["python"])
def test_python(monkeypatch, pytestconfig, name):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "python")
    owner = pkgutil.resolve_name(f"rankcheck.{name}")
    assert set(NAMES["python"][name].split()) <= {*dir(owner), *inspect.get_annotations(owner)}
