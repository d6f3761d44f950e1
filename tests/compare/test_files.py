"""Each run of `compare` starts from the user's files, and they are as they were afterwards."""

import os
import signal
import subprocess
import textwrap
from contextlib import contextmanager

import pytest

# Each is done to a file of its own, called `name`.
CHANGES = {
    "truncated": "open(name, 'w').write('new')",
    "edited": "open(name, 'r+').write('new')",
    "appended": "open(name, 'a').write('more')",
    "appended and emptied": "open(name, 'a').write('more'); open(name, 'a').truncate(0)",
    "overwritten and removed": "open(name, 'w').write('new'); os.remove(name)",
    "removed and made anew": "os.remove(name); open(name, 'w').write('new')",
    "replaced": "open('new', 'w').close(); os.replace('new', name)",
    "rotated": "os.rename(name, 'older'); open('older', 'w').close()",
    "touched": "os.utime(name); os.chmod(name, 0o400)",
    "through a link": "os.symlink(name, 'link'); open('link', 'w').close()",
    "through a second name": "os.link(name, 'second'); open('second', 'w').close()",
    "tree/deep/removed": "shutil.rmtree('tree')",
    "moved/file": "os.rename('moved', 'there'); os.mkdir('moved'); open('there/file', 'w')",
    "passed through": "os.mkdir('a'); os.rename(name, 'a/b'); shutil.rmtree('a')",
    "into a cache": "os.mkdir('.nv'); os.rename(name, '.nv/a'); shutil.rmtree('.nv')",
    "__pycache__/moved out": "os.rename(name, 'from a cache')",
    "not moved": "assert subprocess.run(['mv', name, 'no/such/folder']).returncode",
    "by a shell": "subprocess.run(['sh', '-c', 'echo new >> \"$0\"; echo > made', name])",
    "by sed": "subprocess.run(['sed', '-i', 's/week/day/', name])",
    "by mv": "open('new', 'w').close(); subprocess.run(['mv', 'new', name])",
    "with no environment": "subprocess.run([shutil.which('rm'), name], env={})",
}
MAKES = """
os.makedirs('out/.nv/deep'); open('out/.nv/deep/file', 'w').close(); os.mkfifo('out/pipe')
os.mkdir('staging'); open('staging/a', 'w').close(); os.rename('staging', 'out/done')
os.remove('latest'); os.symlink('out', 'latest')
open('dangling', 'w').close()
"""
TRAINS = """
import os, torch, safetensors.torch, torch.distributed as dist
dist.init_process_group("gloo")
assert open("model.pt").read() == open("model.safetensors").read() == "a week"
assert not os.path.exists("out")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.utils.data.TensorDataset(torch.arange(64.0).reshape(16, 4).sin())
sampler = torch.utils.data.DistributedSampler(data)
size = 8 // dist.get_world_size()
for (inputs,) in torch.utils.data.DataLoader(data, batch_size=size, sampler=sampler):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
if dist.get_rank() == 0:
    os.mkdir("out")
    for folder in (".", "out"):
        torch.save(model.state_dict(), f"{folder}/model.pt")
        safetensors.torch.save_file(model.state_dict(), f"{folder}/model.safetensors")
"""


def state_of(folder):
    """All that is in it but rankcheck's results."""
    state = {}
    for path in folder.rglob("*"):
        if "rankcheck-results" not in path.parts:
            status = path.lstat()
            content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            state[str(path.relative_to(folder))] = content, status.st_mode, status.st_mtime_ns
    return state


def copies_in(folder):
    copies = folder.glob("rankcheck-results/originals/*/**/*")
    return {copy.name: copy.read_text() for copy in copies if copy.is_file()}


def by_rank_0(code):
    """A script that never trains, so it runs once and is quick."""
    lines = textwrap.indent(code, "    ")
    return f"import os, shutil, subprocess, time\nif os.environ['RANK'] == '0':\n{lines}\n"


@pytest.fixture
def paused(build, tmp_path, tmp_path_factory):
    """Starts a comparison, and holds its script after `code` for as long as the block lasts."""

    @contextmanager
    def start(code, imports=""):
        pipe = tmp_path_factory.mktemp("pipe") / "pipe"
        os.mkfifo(pipe)
        script = pipe.with_name("train.py")
        script.write_text(imports + by_rank_0(f"{code}\nopen({str(pipe)!r}).read()"))
        command = [build / "bin/rankcheck", "compare", "--", build / "bin/python", script]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            with pipe.open("w"):
                yield process
            process.output = process.communicate(timeout=60)[0]

    return start


def test_every_kind_of_change_is_undone(rankcheck, build, tmp_path):
    code = MAKES
    for name, change in CHANGES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"a week of {name}")
        (tmp_path / name).chmod(0o660)
        code += f"name = {name!r}; {change}\n"
    (tmp_path / "latest").symlink_to("tree")
    (tmp_path / "dangling").symlink_to("nowhere")
    before = state_of(tmp_path)
    run = rankcheck("compare", "--", build / "bin/python", "-c", by_rank_0(code))
    assert (run.cases[0]["findings"], run.cases[0]["originals"]) == ([], []), run.output
    after = state_of(tmp_path)
    del before["__pycache__"], after["__pycache__"]  # A cache's own time is left alone.
    assert after == before
    assert not (run.out / "originals").exists()


def test_each_run_starts_from_the_same_files(rankcheck, build, tmp_path):
    (tmp_path / "train.py").write_text(TRAINS)
    for name in ("model.pt", "model.safetensors"):
        (tmp_path / name).write_text("a week")
    before = state_of(tmp_path)
    run = rankcheck("compare", "--", build / "bin/python", "train.py")
    assert run.status == 0, run.output
    assert state_of(tmp_path) == before


def test_what_others_write_meanwhile_stays(paused, tmp_path):
    (tmp_path / "notes").write_text("old")
    with paused("os.mkdir('out'); open('out/model.pt', 'w'); open('draft', 'w')"):
        for name in ("notes", "new", "out/mine", "saved"):
            (tmp_path / name).write_text("mine")
        (tmp_path / "saved").rename(tmp_path / "draft")
    left = {name: content for name, (content, *_) in state_of(tmp_path).items()}
    assert left == {"out": False} | dict.fromkeys(("notes", "new", "out/mine", "draft"), b"mine")


def test_a_file_that_cannot_be_put_back_is_kept_and_named(paused, tmp_path):
    (tmp_path / "model.pt").write_text("a week")
    with paused("os.remove('model.pt')") as process:
        (tmp_path / "model.pt").write_text("mine")
    assert process.returncode == 125
    assert f"Not put back: {tmp_path}/model.pt" in process.output
    assert "kept in rankcheck-results/originals/" in process.output
    assert (tmp_path / "model.pt").read_text() == "mine"
    assert copies_in(tmp_path) == {"model.pt": "a week"}


@pytest.mark.parametrize("imports", ["", "import torch\n"], ids=["fresh", "forked"])
def test_an_interrupted_run_is_undone(paused, tmp_path, imports):
    (tmp_path / "model.pt").write_text("a week")
    before = state_of(tmp_path)
    writes = "subprocess.Popen('while true; do echo > model.pt; sleep 0.01; done', shell=True)"
    with paused(f"open('model.pt', 'w'); os.mkdir('out'); {writes}", imports) as process:
        process.send_signal(signal.SIGINT)
        process.wait(timeout=60)
    assert state_of(tmp_path) == before


def test_a_killed_command_leaves_the_copy_where_it_said(paused, tmp_path):
    (tmp_path / "model.pt").write_text("a week")
    with paused("open('model.pt', 'w')") as process:
        process.kill()
    assert "rankcheck-results/originals/" in process.output
    assert copies_in(tmp_path) == {"model.pt": "a week"}
