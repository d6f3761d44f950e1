"""Scenario, known-deviation and settings files, as people and their editors save them."""

import pytest

FOLDER = "Zoë's résultats (2) & 語"
FILES = {
    "rankcheck.toml": """\
format = 1
# Réglages de l'équipe
[run]
scenarios = ["mes scénarios/été 2.toml"]
known = "écarts connus.toml"
out = "derniers résultats"
ranks = [2]
""",
    "mes scénarios/été 2.toml": '''\
format = 1
summary = "L'été, à deux"
story = """
Première ligne, \\
  et sa suite.

Deuxième."""
job = { epochs = 1, checkpoint = { name = "étape {step}" } }
matrix.backend = ["gloo"]

[faults.rank0-logger-name]
summary = "Only rank 0 knows the logger's name."
fix = "Broadcast it."
shows = [{ check = "completion", kind = "crash", error = "Expected String" }]
''',
    "écarts connus.toml": '''\
format = 1

[[known]]
scenario = "été 2"
check = "completion"
kind = "crash"
error = "Expected String"
reason = """
Zoë le sait.
Björn aussi."""
''',
}

SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 5).encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
    "loose": lambda text: ("\n\n" + text.replace(" = ", "\t=  ") + " \n\n").encode(),
}


@pytest.fixture
def save(tmp_path):
    def write(how, only=None):
        for name, text in FILES.items():
            file = tmp_path / FOLDER / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(how(text) if only in (None, name) else text.encode())
        return tmp_path / FOLDER

    return write


@pytest.mark.parametrize("how", SAVED)
def test_each_form_reads_as_the_clean_one(rankcheck, save, how):
    def read(folder):
        commands = [("explain", "mes scénarios/été 2.toml"), ("run", "--list")]
        runs = [rankcheck(*command, cwd=folder) for command in commands]
        assert [(run.status, run.stderr) for run in runs] == [(0, "")] * 2
        return "".join(run.stdout for run in runs)

    clean = read(save(str.encode))
    assert "Première ligne, et sa suite.\n\nDeuxième." in clean
    assert read(save(SAVED[how])) == clean


def test_a_run_from_notepads_files_knows_its_deviation_and_is_its_own_baseline(rankcheck, save):
    folder = save(SAVED["notepad"])
    run = ["run", "--fault=rank0-logger-name"]
    first = rankcheck(*run, "--out", "derniers résultats", cwd=folder)
    assert first.status == 0, first.output
    [case] = first.cases
    assert (case["scenario"], case["verdict"]) == ("été 2", "known")
    assert case["known"] == {"completion/crash": "Zoë le sait.\nBjörn aussi."}

    (folder / "écarts connus.toml").write_text("format = 1")
    (folder / "base é.json").write_bytes(SAVED["notepad"]((first.out / "results.json").read_text()))
    second = rankcheck(*run, "--baseline", "base é.json", cwd=folder)
    assert second.status == 0, second.output


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("how", "words"),
    [
        (lambda text: text.encode("utf-16"), "is in UTF-16"),
        (lambda text: text.encode("utf-16-be"), "is in UTF-16"),
        (lambda text: text.encode("cp1252"), "invalid utf-8"),
        (lambda text: text.replace("\n", "\r").encode(), "expected '\\n' after '\\r'"),
        (lambda text: text.replace("= 1", "= “1”", 1).encode(), "\n  format = “1”"),
    ],
)
def test_a_form_that_is_not_toml_is_refused_with_its_cause(rankcheck, save, name, how, words):
    run = rankcheck("run", "--list", cwd=save(how, only=name))
    assert run.status == 2
    assert f"{name}:" in run.stderr
    assert words in run.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "run --trainer=saved.py",
        "run --baseline=saved",
        "run --failed=saved",
        "validate --like=saved",
    ],
)
def test_a_trainer_or_results_in_utf_16_are_refused_as_such(rankcheck, tmp_path, arguments):
    (tmp_path / arguments.partition("=")[2]).write_text("{}", encoding="utf-16")
    run = rankcheck(*arguments.split())
    assert run.status == 2
    assert "is in UTF-16" in run.stderr


@pytest.mark.parametrize(
    ("backend", "ranks"),
    [
        ('["gloo"]', "[2, 3]"),
        ('"gloo"', '"2..3"'),
        ('"gloo"', '"2, 3"'),
        ('"gloo"', '[2, "3..3"]'),
        ('"gloo,virtual"', "2"),
    ],
)
def test_an_axis_reads_the_same_in_every_file(rankcheck, tmp_path, backend, ranks):
    axes = f"backend = {backend}\nranks = {ranks}\n"
    head = 'format = 1\nsummary = "s"\n'
    points = ["gloo.2", "virtual.2"] if ranks == "2" else ["gloo.2", "gloo.3"]

    def listed(*arguments):
        run = rankcheck("run", "--list", *arguments)
        assert run.status == 0, run.output
        return [line.split("\t")[0] for line in run.stdout.splitlines()]

    (tmp_path / "s.toml").write_text(f"{head}[matrix]\n{axes}")
    assert listed("s.toml") == [f"s.ddp.{point}.fp32" for point in points]
    (tmp_path / "s.toml").write_text(head)
    (tmp_path / "rankcheck.toml").write_text(f"[run]\n{axes}")
    assert listed("s.toml") == [f"s.ddp.{point}.fp32" for point in points]


def test_so_does_one_of_a_known_deviation(rankcheck, save):
    folder = save(str.encode)
    where = 'where = { backend = "gloo", ranks = "2..3" }\nreason ='
    (folder / "écarts connus.toml").write_text(
        FILES["écarts connus.toml"].replace("reason =", where)
    )
    run = rankcheck("run", "--fault=rank0-logger-name", "--ranks=3..4", "--out=out", cwd=folder)
    assert [case["verdict"] for case in run.cases] == ["known", "fail"]
