"""A disk that is full or cannot be written gets a clear error, and never a wrong verdict."""

import json
import subprocess

import pytest
from abuse import sample, with_mounts

# What is on the small disk is copied to `after`, since the mount ends with the command.
ON_SMALL_DISK = """
    mkdir -p disk before && mount -t tmpfs -o size="$1"k none disk && cp -a before/. disk || exit 99
    shift; "$@"; status=$?; cp -a disk after; exit $status
"""


@pytest.fixture
def on_small_disk(build, processes, tmp_path):
    def run(kibibytes, *arguments, **variables):
        start = with_mounts(ON_SMALL_DISK, kibibytes)
        command = processes.start(*start, build / "bin/rankcheck", *arguments, **variables)
        return command.wait(timeout=300)

    return run


@pytest.mark.parametrize("kibibytes", sample(4, 300, rest=[8, 32, 64, 128, 200, 400, 500, 600]))
def test_a_full_temporary_disk_is_no_fault_of_the_trainers(
    on_small_disk, processes, scenario, tmp_path, kibibytes
):
    options = ["--backend=gloo", "--ranks=2,3,4,8", "--jobs=2"]
    assert on_small_disk(kibibytes, "run", scenario, *options, TMPDIR=tmp_path / "disk") == 125
    results = json.loads((tmp_path / "rankcheck-results/results.json").read_bytes())
    errors = [case["reason"] for case in results["cases"] if case["verdict"] != "pass"]
    assert errors, processes.output()
    assert all("No space left" in reason or "is full" in reason for reason in errors), errors
    assert list((tmp_path / "after").iterdir()) == []


def test_a_full_temporary_disk_is_no_fault_of_a_watched_scripts(
    on_small_disk, processes, build, tmp_path
):
    command = ["watch", "--", build / "bin/python", "-c", "for _ in range(99): print('x' * 9999)"]
    assert on_small_disk(64, *command, TMPDIR=tmp_path / "disk") == 125
    assert "is full" in processes.output()


@pytest.mark.parametrize("kibibytes", sample(64, rest=[20, 32, 100, 150]))
def test_a_full_output_disk_costs_the_logs_and_not_the_verdict(
    on_small_disk, processes, misbehaving, scenario, tmp_path, kibibytes
):
    options = ["--trainer", misbehaving, "--backend=gloo", "--ranks=3", "--out=disk"]
    assert on_small_disk(kibibytes + 16, "run", scenario, *options, MISDEED="shared-file") == 1
    assert "cannot copy the logs" in processes.output()
    assert "No space left" in processes.output()
    results = json.loads((tmp_path / "after/results.json").read_bytes())
    assert [(case["verdict"], case["logs"]) for case in results["cases"]] == [("fail", None)]
    assert not any(entry.is_dir() for entry in (tmp_path / "after").iterdir())


def test_a_full_output_disk_leaves_no_earlier_pass_standing(
    on_small_disk, processes, rankcheck, scenario, tmp_path
):
    run = ["run", scenario, "--backend=gloo", "--ranks=1"]
    earlier = rankcheck(*run, "--out=before")
    assert earlier.status == 0
    (earlier.out / "notes").write_text("mine")
    pages = sum(-(-file.stat().st_size // 4096) for file in earlier.out.iterdir())
    assert on_small_disk(4 * pages, *run, "--out=disk") == 125
    assert "cannot write disk/results.json: No space left" in processes.output()
    assert [file.name for file in (tmp_path / "after").glob("[!.]*")] == ["notes"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('mkdir out && mount -t tmpfs -o ro none out && exec "$@"', "Read-only file system"),
        # In a namespace that maps no user, even root is held to a folder's permissions.
        ('mkdir -m 555 out && exec unshare --user "$@"', "Permission denied"),
        ('touch out && exec "$@"', "Not a directory"),
        ('ln -s nowhere out && exec "$@"', "File exists"),
    ],
)
@pytest.mark.parametrize("command", [["run", "scaled-loss"], ["watch"]])
def test_an_unwritable_out_is_refused(build, tmp_path, setting, words, command):
    rest = ["--", "touch", "ran"] if command == ["watch"] else []
    run = subprocess.run(
        [*with_mounts(setting), build / "bin/rankcheck", *command, "--out=out", *rest],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
    )
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr == f"rankcheck: cannot write results to out: {words}\n"
    assert not (tmp_path / "ran").exists()


def test_a_missing_temporary_folder_is_named(rankcheck, scenario):
    run = rankcheck("run", scenario, env={"TMPDIR": "/no/such/folder"})
    assert run.status == 125
    assert "TMPDIR: No such file or directory" in run.stderr


def test_out_may_be_a_folder_full_of_the_users_files(rankcheck, misbehaving, scenario, tmp_path):
    case = "small.ddp.gloo.2.fp32"
    mine = ["notes.txt", "report.html", "summary.md", f"{case}/main/rank-0.log", "a.partial"]
    for name in mine:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    options = ["--trainer", misbehaving, "--backend=gloo", "--ranks=2", "--out=."]

    failed = rankcheck("run", scenario, *options, env={"MISDEED": "segfault"})
    annotated = tmp_path / failed.cases[0]["logs"] / "main/rank-1.log"
    annotated.write_bytes(before.setdefault(annotated, annotated.read_bytes() + b"Look here!"))
    assert rankcheck("run", scenario, *options, env={"MISDEED": "none"}).status == 0

    after = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert {path: after.get(path) for path in before} == before
    ours = {"results.json", "junit.xml", ".rankcheck-written-2", ".rankcheck-working-folder"}
    assert {path.name for path in after.keys() - before} == ours
