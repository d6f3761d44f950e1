"""`list`, `explain`, the help, and every refusal that comes before a case runs."""

import json
import re

import pytest

FOUNDING = {
    "cpu-metric-all-reduce",
    "fp16-gradient-buckets",
    "non-scalar-dp-loss",
    "rank-specific-state",
    "scaled-loss",
}


def test_list_names_the_scenarios_in_text_and_in_json(rankcheck):
    scenarios = json.loads(rankcheck("list", "--json").stdout)
    assert {each["name"] for each in scenarios if each["family"] == "founding"} == FOUNDING
    table = rankcheck("list")
    assert table.status == 0
    for each in scenarios:
        assert list(each) == ["name", "family", "summary", "source", "faults"]
        assert all(each.values())
        assert each["name"] in table.stdout


def test_explain_gives_the_source_and_every_fault(rankcheck):
    for scenario in json.loads(rankcheck("list", "--json").stdout):
        run = rankcheck("explain", scenario["name"])
        assert run.status == 0
        assert scenario["source"].split()[0] in run.stdout
        assert re.findall(r"^Fault (\S+)$", run.stdout, re.MULTILINE) == scenario["faults"]


def test_version(rankcheck):
    run = rankcheck("--version")
    assert run.status == 0
    assert re.fullmatch(r"rankcheck \d+\.\d+\.\d+\n", run.stdout)


def test_the_manuals_scenario_is_valid(rankcheck, pytestconfig, tmp_path):
    manual = (pytestconfig.rootpath / "docs/files.md").read_text()
    example = re.search(r"## Scenario files.*?```toml\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "example.toml").write_text(example)
    run = rankcheck("explain", "example.toml")
    assert run.status == 0, run.output
    assert "Fault " in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a command: init, list, explain, run, reproduce"),
        (["rnu"], "unknown command 'rnu'"),
        (["explain"], "SCENARIO is required"),
        (["list", "extra"], "extra"),
        (["run", "--rank", "2"], "unknown option '--rank' (did you mean '--ranks'?)"),
        (["reproduce", "--fault=x"], "unknown option '--fault'"),
        (["run", "scaled-los"], "did you mean 'scaled-loss'?"),
        (["run", "absent.toml"], "cannot read absent.toml: No such file"),
        (["run", "./"], "cannot read ./: Is a directory"),
        (["run", "--ranks"], "--ranks"),
        (["run", "--ranks", "0"], "--ranks: expected an integer from 1 to 64, found '0'"),
        (["run", "--ranks", "2,65"], "found '65'"),
        (["run", "--ranks", "1,,2"], "--ranks: expected values with commas between them"),
        (["run", "--ranks", ""], "--ranks: "),
        (["run", "--backend", "mpi"], "the choices are gloo, virtual, nccl, gloo-cuda"),
        (["run", "--precision", "fp8"], "the choices are fp32, fp16, bf16, fp16-weights"),
        (["run", "--strategy", "single", "--ranks", "2"], "'single' exists only at --ranks 1"),
        (["run", "non-scalar-dp-loss", "--variant", "x"], "the choices are bare, dictionary"),
        (["run", "--seed", "-1"], "--seed: expected an integer from 0"),
        (["run", "--jobs", "0"], "--jobs: expected an integer from 1"),
        (["run", "--timeout", "nan"], "--timeout: expected a number of seconds above 0"),
        (["run", "--timeout", "0"], "--timeout: expected a number of seconds above 0"),
        (["run", "--out", ""], "--out: the value is empty"),
        (["run", "--out", "/dev/null/results"], "cannot write results to /dev/null/results"),
        (["run", "scaled-loss", "--fault", "rank0-data"], "unknown fault 'rank0-data'"),
        (["run", "--trainer", "referenc"], "did you mean 'reference'?"),
        (["run", "--trainer", "./absent"], "cannot use ./absent: No such file"),
        (["run", "--trainer", "."], "is not an executable file"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(rankcheck, tmp_path, arguments, message):
    run = rankcheck(*arguments)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_bad_file_is_named_with_its_line_and_the_choices(rankcheck, tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\nsummary = "s"\n[matrix]\nbackend = ["mpi"]\n')
    run = rankcheck("run", "mine.toml")
    assert run.status == 2
    assert run.stderr == (
        "rankcheck: mine.toml:4: matrix.backend: unknown backend 'mpi'; "
        "the choices are gloo, virtual, nccl, gloo-cuda\n"
    )
