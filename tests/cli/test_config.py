"""rankcheck.toml. `--list` shows what it did without starting a trainer."""

import shlex

import pytest

SCENARIO = 'format = 1\nsummary = "s"\nmatrix = { backend = ["gloo"] }\n'

CONFIG = """\
format = 1

[run]
scenarios = ["./checks/mine.toml"]
trainer = "my trainer.py"
ranks = [3]
seed = 7
timeout = 1.5
share-gpus = true
"""


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "repository"
    for folder in (".git", "checks", "src/deep"):
        (root / folder).mkdir(parents=True)
    (root / "checks/mine.toml").write_text(SCENARIO)
    (root / "my trainer.py").touch()
    (root / "rankcheck.toml").write_text(CONFIG)
    return root


def listed(rankcheck, *arguments, cwd):
    run = rankcheck("run", "--list", *arguments, cwd=cwd)
    assert run.status == 0, run.output
    return dict(line.split("\t") for line in run.stdout.splitlines())


@pytest.mark.parametrize("folder", [".", "src/deep"])
@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_paths_start_at_the_file(rankcheck, repository, folder, saved):
    (repository / "rankcheck.toml").write_text(CONFIG, **saved)
    (command,) = listed(rankcheck, cwd=repository / folder).values()
    assert shlex.split(command) == [
        *("rankcheck", "run", str(repository / "checks/mine.toml"), "--strategy", "ddp"),
        *("--backend", "gloo", "--ranks", "3", "--precision", "fp32", "--seed", "7"),
        *("--share-gpus", "--trainer", str(repository / "my trainer.py"), "--timeout", "1.5"),
        "--no-config",
    ]


def test_the_command_line_wins_option_by_option(rankcheck, repository):
    cases = listed(rankcheck, "--ranks=2", "--trainer=reference", cwd=repository)
    assert list(cases) == ["mine.ddp.gloo.2.fp32"]
    command = cases["mine.ddp.gloo.2.fp32"]
    assert "--seed 7" in command
    assert "--trainer" not in command
    assert listed(rankcheck, *shlex.split(command)[2:], cwd=repository) == cases


def test_the_search_ends_at_the_repositorys_root(rankcheck, repository):
    (repository / "src/.git").write_text("gitdir: elsewhere")
    assert "--seed" not in str(listed(rankcheck, "scaled-loss", cwd=repository / "src/deep"))
    (repository / "src/.git").unlink()
    (repository / ".git").rmdir()
    assert "--seed" not in str(listed(rankcheck, "scaled-loss", cwd=repository / "src"))
    assert "--seed" in str(listed(rankcheck, "scaled-loss", cwd=repository))


def test_a_run_says_first_what_it_took(rankcheck, repository):
    (repository / "rankcheck.toml").write_text('format = 1\nrun = { ranks = [1, 2], out = "kept" }')
    run = rankcheck("run", "../checks/mine.toml", cwd=repository / "src")
    assert run.status == 0, run.output
    assert run.stdout.startswith("From ../rankcheck.toml: --ranks 1,2 --out ../kept\n")
    assert (repository / "kept/results.json").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backends = ['gloo']", ":1: backends: unknown key 'backends' (did you mean 'backend'?)"),
        ("format = 2", ":1: format: format 2 needs a newer rankcheck"),
        ("ranks = [2]\nrun.ranks = [3]", ":1: ranks: this key is under [run] as well"),
        ("format = 1\n[rnu]", ":2: rnu: unknown table 'rnu'"),
        ("format = 1\n[watch]\nrank = 2", ":3: watch.rank: unknown key 'rank' (did you mean"),
        *(
            (f"format = 1\n[run]\n{line}", f":3: run.{message}")
            for line, message in [
                ("backend = ['mpi']", "backend: unknown value 'mpi'; the choices are gloo, "),
                ("ranks = [0]", "ranks: expected an integer from 1 to 64"),
                ("ranks = []", "ranks: expected a list of values, found an empty list"),
                ("seed = [1]", "seed: expected a number or a string, found a list"),
                (f"seed = {2**53 + 1}", "seed: put a number this large in quotes"),
                ("share-gpus = 'yes'", "share-gpus: expected true or false"),
                ("shard = '1/2'", "shard: --shard is for the command line only"),
                ("trainer = 'lightnin'", "trainer: unknown trainer 'lightnin' (did you mean"),
                ("trainer = 'absent.py'", "trainer: cannot use absent.py"),
                ("python = 'venv/python'", "python: cannot use venv/python"),
                ("scenarios = ['foundin']", "scenarios: unknown scenario or family 'foundin'"),
                ("known = 'absent.toml'", "known: cannot read absent.toml"),
                ("baseline = 'absent'", "baseline: cannot read absent"),
            ]
        ),
    ],
)
def test_a_bad_file_is_named_with_its_line(rankcheck, tmp_path, text, message):
    (tmp_path / "rankcheck.toml").write_text(text)
    run = rankcheck("run")
    assert (run.status, run.stdout) == (2, "")
    assert run.stderr.startswith(f"rankcheck: rankcheck.toml{message}")
    assert listed(rankcheck, "scaled-loss", "--no-config", cwd=tmp_path)
