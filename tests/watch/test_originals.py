"""`watch` keeps a copy of each file that was there before, and that the script would lose."""

import os
import subprocess

import pytest

LOSSES = {
    "truncated": "open(name, 'w').write('new')",
    "edited": "open(name, 'r+').write('new')",
    "emptied": "open(name, 'a').truncate(0)",
    "removed": "os.remove(name)",
    "replaced": "open('new', 'w').close(); os.replace('new', name)",
    "rotated": "os.rename(name, 'older'); open('older', 'w').close()",
    "linked": "os.symlink(name, 'link'); open('link', 'w').close()",
    "tree/deep/removed": "shutil.rmtree('tree')",
    ".cache/model": "os.remove(name)",
    "by torch": "torch.save(torch.ones(2), name)",
    "by safetensors": "safetensors.torch.save_file({'w': torch.ones(2)}, name)",
    "by a shell": "subprocess.run(['sh', '-c', 'echo new > \"$0\"', name])",
    "by cp": "subprocess.run(['cp', 'train.py', name])",
    "with no environment": "subprocess.run([shutil.which('cp'), 'train.py', name], env={})",
    "by mv": "open('new', 'w').close(); subprocess.run(['mv', 'new', name])",
    "by rm": "subprocess.run(['rm', name])",
}
NO_LOSSES = {
    "log": "open(name, 'a').write('more')",
    "read": "open(name).read()",
    "opened": "open(name, 'r+').close()",
    "__pycache__/stale": "os.remove(name)",
}


def kept(out):
    files = (file for file in out.glob("originals/*/**/*") if file.is_file())
    return {"/".join(file.relative_to(out).parts[2:]): file.read_text() for file in files}


def test_each_lost_file_is_kept_and_no_other(watch, tmp_path):
    script = "import os, shutil, subprocess, torch, safetensors.torch\n"
    script += "open('mine', 'w').close(); os.remove('mine')\n"
    for name, change in (LOSSES | NO_LOSSES).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"a week of {name}")
        script += f"name = {name!r}; {change}\n"
    run = watch(script)
    assert run.cases[0]["findings"] == [], run.output
    assert kept(run.out) == {name: f"a week of {name}" for name in LOSSES}
    [folder] = run.out.glob("originals/*")
    assert f"kept in {folder.relative_to(tmp_path)}/" in run.stdout
    assert len(run.cases[0]["originals"]) == len(LOSSES)
    assert all((run.out / copy).is_file() for copy in run.cases[0]["originals"])


def test_the_first_content_outlives_other_ranks_cases_and_runs(watch, rankcheck, tmp_path):
    (tmp_path / "model.pt").write_text("a week")
    script = "open('model.pt', 'w').write('20 steps')"
    out = watch(script, "--ranks", "1,3").out
    assert kept(out) == {"model.pt": "a week"}
    watch(script)
    rankcheck("run", "no-such-scenario")
    copies = sorted(out.glob("originals/*/model.pt"))
    assert [copy.read_text() for copy in copies] == ["a week", "20 steps"]


def test_a_file_outside_the_working_folder_is_kept_under_its_whole_path(watch, tmp_path_factory):
    file = tmp_path_factory.mktemp("checkpoints") / "model.pt"
    file.write_text("a week")
    run = watch(f"open({str(file)!r}, 'w')")
    assert kept(run.out) == {f"elsewhere{file}": "a week"}


def test_a_script_that_loses_nothing_leaves_no_folder(watch):
    run = watch("open('new', 'w').close(); open('new', 'w').close()")
    assert not (run.out / "originals").exists()


def test_a_shell_script_may_replace_ld_preload(rankcheck, python, tmp_path):
    (tmp_path / "model.pt").write_text("a week")
    run = rankcheck("watch", "--", "env", "LD_PRELOAD=", python, "-c", "open('model.pt', 'w')")
    assert kept(run.out) == {"model.pt": "a week"}


@pytest.mark.parametrize(
    "script",
    [
        "from resource import *; setrlimit(RLIMIT_FSIZE, (9999, 9999)); open('model.pt', 'w')",
        "import glob, os; os.remove('model.pt'); os.remove(glob.glob('*/originals/*/model.pt')[0])",
    ],
    ids=["no room", "the copy itself"],
)
def test_a_change_is_refused_if_no_copy_can_be_kept(watch, tmp_path, script):
    (tmp_path / "model.pt").write_text("w" * 99999)
    run = watch(script)
    assert (run.status, run.cases[0]["findings"]) == (125, []), run.output
    assert "was not allowed to change" in run.cases[0]["reason"]
    assert [file.stat().st_size for file in tmp_path.rglob("model.pt")] == [99999]


def test_an_interrupted_run_says_where_the_copies_are(build, python, tmp_path):
    (tmp_path / "model.pt").write_text("a week")
    script = "import time; open('model.pt', 'w'); open('ready', 'w').close(); time.sleep(600)"
    os.mkfifo(tmp_path / "ready")
    command = [build / "bin/rankcheck", "watch", "--", python, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        with (tmp_path / "ready").open() as ready:
            ready.readline()
        process.terminate()
        assert "kept in rankcheck-results/originals/" in process.communicate(timeout=60)[0]
    assert kept(tmp_path / "rankcheck-results") == {"model.pt": "a week"}
