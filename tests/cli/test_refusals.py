"""Exit status 2: its message names the cause, and no earlier verdict outlasts it."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

SMALL = """\
format = 1
summary = "Two steps."
job = { epochs = 1, data = { samples_per_rank = 8 }, checkpoint = {} }
matrix = { backend = ["gloo"], ranks = [2] }
"""
FAULT = """
[faults.{}]
summary = "s"
fix = "f"
shows = [{{ check = "completion", kind = "crash", error = "Expected String" }}]
"""


@pytest.fixture(scope="module")
def earlier(build, tmp_path_factory):
    """A folder with a run that passed in out/, its report, and one that failed in failed/."""
    folder = tmp_path_factory.mktemp("earlier")
    faults = FAULT.format("rank0-logger-name") + FAULT.format("imagined")
    (folder / "small.toml").write_text(SMALL + faults)
    for words, status in [
        ("run small.toml --out=out", 0),
        ("report out", 0),
        ("run small.toml --out=failed --fault=rank0-logger-name", 1),
    ]:
        assert subprocess.call([build / "bin/rankcheck", *words.split()], cwd=folder) == status
    return folder


@pytest.fixture
def out(earlier, tmp_path):
    shutil.copytree(earlier, tmp_path, dirs_exist_ok=True)
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("words", "config"),
    [
        ("run --ranks=0 --out out", None),
        ("run --no-such-option --out=out", None),
        ("rnu --out=out", None),
        ("run absent --out=out", None),
        ("run small.toml --baseline=absent --out=out", None),
        ("run small.toml --fault=imagined --out=out", None),  # Only the trainer can tell.
        ("reproduce absent.toml --out=out", None),
        ("watch --out=out", None),
        ("validate --level=soak --out=out", None),
        ("run --ranks=0", 'out = "out"'),
        ("run", '[run]\nranks = 0\nout = "out"'),
        ("run", '[watch]\nout = "other"\n[run]\nseed = “1”\nout = "out"'),
    ],
)
def test_no_pass_outlasts_a_refusal(rankcheck, out, tmp_path, words, config):
    before = json.loads((out / "results.json").read_bytes())
    if config:
        (tmp_path / "rankcheck.toml").write_text(config)
    run = rankcheck(*words.split())
    assert run.status == 2
    (test,) = ElementTree.parse(out / "junit.xml").iter("testcase")
    assert run.stderr.removeprefix("rankcheck: ")[:30] in test.find("error").text
    assert sorted(file.name for file in out.glob("[!.]*")) == ["junit.xml", "results.json"]
    after = json.loads((out / "results.json").read_bytes())
    (shortfall,) = after["shortfalls"]
    assert shortfall.startswith("these results are of an earlier run")
    assert after == before | {"shortfalls": [shortfall]}


def test_the_earlier_results_stay_usable(rankcheck, out):
    for folder in ("out", "failed", "failed"):
        assert rankcheck("run", "absent", "--out", folder).status == 2
    assert rankcheck("report", out).stdout.startswith("No full verdict")
    run = rankcheck("run", "small.toml", "--baseline=out", "--out=out")
    assert (run.status, run.results["shortfalls"]) == (0, [])
    again = rankcheck("run", "--failed=failed", "--out=failed")
    assert (again.status, len(again.cases), again.results["shortfalls"]) == (1, 1, [])


@pytest.mark.parametrize("words", ["run --list absent --out=out", "reprot out", "explain absent"])
def test_a_command_that_would_write_nothing_leaves_the_verdict(rankcheck, out, words):
    before = {file: file.read_bytes() for file in out.iterdir()}
    assert rankcheck(*words.split()).status == 2
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_a_refused_report_takes_the_earlier_one_away(rankcheck, out):
    assert rankcheck("report", "absent", "--out=out").status == 2
    assert sorted(file.name for file in out.glob("[!.]*")) == ["junit.xml", "results.json"]


@pytest.mark.parametrize(
    ("words", "edit"),
    [
        ("run small.toml --out=out", lambda text: text + b"My notes\n"),
        ("run absent --out=out", lambda text: b"\xef\xbb\xbf# Mine\n" + text),
        ("report out", lambda text: text.replace(b"Passed", b"Tested")),
    ],
)
def test_an_edited_report_is_set_aside(rankcheck, out, words, edit):
    (out / "summary.edited.md").write_text("from the last time")
    edited = {name: edit((out / name).read_bytes()) for name in ("summary.md", "report.html")}
    for name, content in edited.items():
        (out / name).write_bytes(content)
    assert "so it is now out/summary.edited-2.md" in rankcheck(*words.split()).output
    assert (out / "summary.edited-2.md").read_bytes() == edited["summary.md"]
    assert (out / "report.edited.html").read_bytes() == edited["report.html"]
    assert (out / "summary.edited.md").read_text() == "from the last time"
    assert (out / "summary.md").exists() == words.startswith("report")


@pytest.mark.parametrize("words", ["report", "run --baseline", "run --failed", "validate --like"])
@pytest.mark.parametrize(
    ("size", "cause"), [(3 << 30, "is too long"), (900 << 20, "does not hold")]
)
def test_a_huge_file_is_refused_unread(build, tmp_path, words, size, cause):
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", size)
    limited = ["sh", "-c", 'ulimit -v 400000 && exec "$@"', "sh", build / "bin/rankcheck"]
    run = subprocess.run(
        [*limited, *words.split(), "huge"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 2
    assert f"huge {cause}" in run.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run good.py", "use `rankcheck run --trainer good.py`; for a training script as it is"),
        ("run python good.py", "`rankcheck watch -- python good.py`"),
        ("run /bin/true", "/bin/true is a program, not a scenario"),
        ("run --ranks 2 4", "put commas between the values, and no spaces: --ranks 2,4"),
        ("run data --ranks=2, 4", "--ranks 2,4"),
        ("reproduce --backend gloo virtual data", "--backend gloo,virtual"),
        ("watch --ranks 2 4 -- python good.py", "--ranks 2,4"),
        ("run --fault=bucket-sum --trainer=good.py", "cannot be put into the trainer good.py"),
        ("run --fault=bucket-sum --trainer=lightning", "cannot be put into the trainer lightning"),
        ("run --fault=bucket-sum --trainer=./mine", "cannot be put into the trainer"),
    ],
)
def test_a_slip_is_named(rankcheck, build, tmp_path, words, cause):
    (tmp_path / "good.py").touch()
    (tmp_path / "mine").symlink_to(build / "libexec/rankcheck-reference")
    run = rankcheck(*words.split())
    assert run.status == 2
    assert cause in run.stderr


def test_a_tilde_is_the_home_folder_wherever_a_path_is_given(rankcheck, out, tmp_path):
    home = out.parent
    work = tmp_path / "work"
    work.mkdir()
    (home / "known.toml").write_text("format = 1")
    (work / "rankcheck.toml").write_text(
        'scenarios = ["~/small.toml"]\nout = "~/res"\nknown = "~/known.toml"\nbaseline = "~/out"'
    )
    variables = {"HOME": home, "RANKCHECK_KEEP": "~/kept"}
    for words in [
        "run --write-known=~/new.toml",
        "run --failed=~/failed --list",
        "report ~/res --compare=~/out --out=~/report",
        "explain ~/small.toml",
    ]:
        run = rankcheck(*words.split(), cwd=work, env=variables)
        assert run.status == 0, run.output
    assert [file.name for file in work.iterdir()] == ["rankcheck.toml"]
    for name in ("res/results.json", "kept", "new.toml", "report/summary.md"):
        assert (home / name).exists()
