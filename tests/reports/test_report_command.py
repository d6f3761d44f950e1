"""`rankcheck report` as a user runs it, and the files that it reads and writes."""

import json
import tomllib

import pytest
from made_up import case, shard, write_results

pytestmark = pytest.mark.browser

FAULT = ["--fault=summed-replicas", "--variant=bare", "--backend=virtual", "--precision=fp32"]


def test_a_real_failure_reaches_the_page_and_the_summary(rankcheck, browse, expect, tmp_path):
    (failed,) = rankcheck("run", *FAULT, "--ranks=4").cases
    run = rankcheck("report", "rankcheck-results", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert run.status == 0, run.output
    assert run.stdout.splitlines() == [
        "Failed: 1 failed",
        "Wrote rankcheck-results/report.html and rankcheck-results/summary.md",
    ]
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "jinja2" in imported
    assert "torch" not in imported
    assert "is 4.00 times the expected gradient" in (run.out / "summary.md").read_text()

    page = browse(run.out / "report.html", f"#case={failed['id']}")
    expect(page.locator(".finding").filter(has_text="gradient/scaled").first).to_contain_text(
        "4.00"
    )
    expect(page.locator(".plot .legendtext", has_text="beyond tolerance")).to_be_visible()
    expect(page.locator(".command")).to_have_text(failed["rerun"])
    logs = page.get_by_role("link", name=failed["logs"]).evaluate("link => link.href")
    assert logs == (run.out / failed["logs"]).as_uri() + "/"


def test_a_folder_of_shards_gets_their_report(rankcheck, tmp_path):
    folder = tmp_path / "-CI's résultats"
    write_results(folder / "one", [case("a")], **shard(1, 2))
    write_results(folder / "two", [case("b")], **shard(2, 2))
    write_results(tmp_path / "main", [case("a", "fail")])
    # A module of the user's, in the working folder, must not stand in for a library.
    (tmp_path / "jinja2.py").write_text("raise SystemExit(9)")
    arguments = ["--compare", "main/results.json", "--", folder.name]
    run = rankcheck("report", *arguments, env={"LC_ALL": "C"})
    assert run.status == 0, run.output
    assert "Passed: 2 passed\n  against main: 0 new, 0 gone, 0 still failing, 1 fixed" in run.stdout
    assert {file.name for file in folder.iterdir()} == {"one", "two", "report.html", "summary.md"}


def test_a_folder_without_results_is_bad_input(rankcheck, tmp_path):
    run = rankcheck("report", tmp_path)
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert "there is no results.json" in run.stderr


def test_a_missing_package_is_named_with_the_cure(rankcheck, tmp_path):
    write_results(tmp_path / "run", [case()])
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['msgspec'] = None")
    run = rankcheck("report", "run", env={"PYTHONPATH": tmp_path})
    assert run.status == 125
    assert "need the Python package msgspec" in run.stderr
    assert "-m pip install -r" in run.stderr
    assert "Traceback" not in run.stderr


def test_make_and_pip_install_the_same_packages(pytestconfig):
    lines = (pytestconfig.rootpath / "reports/requirements.txt").read_text().splitlines()
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert project["dependencies"][2:] == [line for line in lines if not line.startswith("#")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_an_editor_saved_give_the_same_report(encoding, render, tmp_path):
    folder = write_results(tmp_path / "run", [case("größe", "fail", added_later=1)], curves=[])
    clean = render(folder).page.read_bytes()
    file = folder / "results.json"
    text = json.dumps(json.loads(file.read_text()), indent=1, ensure_ascii=False)
    file.write_text(text, encoding=encoding, newline="\r\n")
    assert render(folder).page.read_bytes() == clean


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-30], "is cut off, or is not JSON"),
        (lambda data: b"", "is cut off, or is not JSON"),
        (lambda data: data.replace(b"gloo", b"gl\xf6\xf6"), "can't decode byte 0xf6"),
        (lambda data: data[:-1] + b', "shard": {"index": 0, "count": 2}}', "`$.shard.index`"),
        (lambda data: b"[]", "does not hold rankcheck's results"),
        (lambda data: data.replace(b'"rankcheck",', b'"other",'), "does not hold rankcheck's"),
        (lambda data: b'{"tool": "rankcheck", "format": 2}', "has format 2, and this rankcheck"),
        (lambda data: data.replace(b'"pass"', b'"fine"'), "'fine' - at `$.cases[0].verdict`"),
        (
            lambda data: data.replace(b'"cases":', b'"other":'),
            "missing required field `cases`",
        ),
    ],
    ids=["cut off", "empty", "latin-1", "shard", "array", "foreign", "newer", "verdict", "key"],
)
def test_one_bad_file_is_named_and_nothing_is_written(spoil, message, render, tmp_path):
    good = write_results(tmp_path / "good", [case("a")])
    file = write_results(tmp_path / "bad", [case("b")]) / "results.json"
    file.write_bytes(spoil(file.read_bytes()))
    rendered = render(good, file.parent)
    assert rendered.status == 2
    assert rendered.stderr.startswith(f"rankcheck: {file} ")
    assert message in rendered.stderr
    assert not rendered.folder.exists()


@pytest.mark.parametrize("name", ["report.html", "summary.md"])
@pytest.mark.parametrize("kind", ["text", "empty", "link", "folder"])
def test_a_file_of_the_users_is_never_replaced(name, kind, render, tmp_path):
    folder = write_results(tmp_path / "run", [case()])
    theirs = folder / name
    {
        "text": lambda: theirs.write_text("My notes\n"),
        "empty": theirs.touch,
        "link": lambda: theirs.symlink_to("elsewhere"),
        "folder": theirs.mkdir,
    }[kind]()
    before = theirs.lstat()
    rendered = render(folder, out=folder)
    assert rendered.status == 2
    assert f"{theirs} is not as rankcheck wrote it" in rendered.stderr
    assert (theirs.lstat().st_ino, theirs.lstat().st_size) == (before.st_ino, before.st_size)
    assert {file.name for file in folder.iterdir()} == {"results.json", name}


def test_its_own_files_are_replaced(render, tmp_path):
    assert "Passed" in render(write_results(tmp_path / "run", [case()])).summary
    assert "Failed" in render(write_results(tmp_path / "run", [case(verdict="fail")])).summary


def test_a_place_that_cannot_be_written_is_bad_input(render, tmp_path):
    folder = write_results(tmp_path / "run", [case()])
    rendered = render(folder, out=folder / "results.json/out")
    assert rendered.status == 2
    assert "cannot write the report" in rendered.stderr
