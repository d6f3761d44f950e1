"""How `rankcheck watch` starts, follows and stops a command."""

import json
import os
import signal
import subprocess
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

ENDLESS = """
    import itertools, os, torch, torch.distributed as dist
    from torch import nn

    def train(rank, size):
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        dist.init_process_group("gloo", init_method="file://" + os.path.abspath(f"store{size}"),
                                rank=rank, world_size=size)
        torch.manual_seed(rank)
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        try:
            for step in itertools.count():
                optimizer.zero_grad()
                model(torch.randn(8, 4)).square().mean().backward()
                optimizer.step()
        finally:
            open(f"steps-{rank}-of-{size}", "w").write(str(step))
"""

# It draws from every generator, and goes through everything that the probe wraps.
NUMBERS = """
    import pickle, random, sys, numpy, torch
    from torch import nn

    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 600), nn.Dropout(), nn.BatchNorm1d(600), nn.Linear(600, 9))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    scaler = torch.amp.GradScaler("cpu")
    rows = torch.randn(64, 8)[torch.randperm(64)]
    for epoch in range(2):
        for x in torch.utils.data.DataLoader(rows, 16, shuffle=True):
            optimizer.zero_grad()
            loss = model(x + random.random() + numpy.random.rand()).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
    model = pickle.loads(pickle.dumps(model))
    state = [value.tolist() for value in (*model.state_dict().values(), torch.get_rng_state())]
    open(sys.argv[1], "w").write(repr([state, random.getstate(), numpy.random.rand()]))
"""


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


def test_says_that_the_script_really_runs(watch, rankcheck):
    assert "really runs" in watch("pass").stdout.splitlines()[0]
    assert "really runs" in rankcheck("watch", "--help").stdout


def test_no_step_is_no_verdict(watch):
    run = watch("print('hello')", "--ranks", "1,2", env={"MY_TOKEN": "s3cr3t"})
    assert run.status == 125
    assert [(case["ranks"], case["verdict"]) for case in run.cases] == [(1, "error"), (2, "error")]
    assert "no training step was seen" in run.stdout
    assert not any(b"s3cr3t" in file.read_bytes() for file in run.out.rglob("*") if file.is_file())


def test_steps_are_seen_after_one_that_threw(watch):
    script = """
        import torch

        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            try:
                optimizer.step(lambda: 1 / (step - 1) and model(torch.ones(2)).backward())
            except ZeroDivisionError:
                continue
            if step == 0:
                optimizer.zero_grad()
    """
    (case,) = watch(script, "--ranks=1").cases
    assert [finding["kind"] for finding in case["findings"]] == ["not-cleared"]


def test_gradients_may_accumulate_in_a_master_copy(watch):
    script = """
        import torch

        model = torch.nn.Linear(2, 1, bias=False)
        master = model.weight.detach().clone().requires_grad_()
        optimizer = torch.optim.SGD([master], lr=0.1)
        for step in range(5):
            master.grad = torch.zeros_like(master)
            for _ in range(2):
                model(torch.randn(4, 2)).square().mean().backward()
                master.grad += model.weight.grad
                model.zero_grad()
            optimizer.step()
            model.weight.data.copy_(master)
    """
    run = watch(script, "--ranks=1")
    assert run.status == 0, run.output


def test_each_rank_gets_torchruns_variables_and_its_own_hash_seed(watch, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text("MARK = 'chained'")
    script = """
        import json, os, sys, sitecustomize
        facts = dict(os.environ, hash=hash("a"), mark=sitecustomize.MARK, path=sys.path)
        json.dump(facts, open(os.environ["RANK"], "w"))
    """
    watch(script, "--ranks", 2, env={"PYTHONPATH": tmp_path / "mine"})
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    names = ["LOCAL_RANK", "ROLE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK"]
    assert [second[name] for name in names] == ["1", "1", "2", "2", "0"]
    assert first["MASTER_PORT"] == second["MASTER_PORT"]
    assert first["hash"] != second["hash"]
    assert first["mark"] == "chained"
    assert not any("rankcheck/python" in entry for entry in first["path"])


LISTENS = """
    import os, torch.distributed as dist

    dist.init_process_group("gloo")
    own = {os.readlink(entry) for entry in os.scandir("/proc/self/fd")}
    for line in [*open("/proc/net/tcp"), *open("/proc/net/tcp6")]:
        _, address, _, state, *rest = line.split()
        if state == "0A" and f"socket:[{rest[5]}]" in own:
            print(address, os.environ["MASTER_PORT"], file=open("listening", "a"))
    dist.barrier()
"""


def test_the_ranks_listen_on_loopback_alone(watch, tmp_path):
    watch(LISTENS, "--ranks", 2)
    sockets = [line.split() for line in (tmp_path / "listening").read_text().splitlines()]
    assert {address.split(":")[0] for address, _ in sockets} == {"0100007F"}
    assert any(int(address.split(":")[1], 16) == int(store) for address, store in sockets)


# To the probe, these GPUs are real. The thread spins, as a host that waits for CUDA does.
SPINS_IN_A_BARRIER = """
    import os, sys, threading
    from pathlib import Path
    from rankcheck import virtual_gpus

    virtual_gpus.install(Path(sys.argv[1]))
    virtual_gpus.set_device_count(2)
    import torch, torch.distributed as dist

    def spin():
        while True:
            pass

    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    if dist.get_rank() == 0:
        threading.Thread(target=spin, daemon=True).start()
        dist.barrier()
    else:
        dist.recv(torch.empty(1, device="cuda"), 0)
"""


def test_a_rank_that_spins_in_a_barrier_on_a_gpu_is_seen_to_wait(watch, build):
    library = build / "lib/librankcheck.so"
    run = watch(SPINS_IN_A_BARRIER, "--ranks", 2, "--timeout", 120, arguments=[library])
    assert [finding["kind"] for finding in run.cases[0]["findings"]] == ["hang"], run.output


def test_a_script_is_stopped_before_memory_runs_out(build, python, tmp_path):
    (tmp_path / "meminfo").write_text("MemAvailable: 9000000 kB\n")
    script = "import time; open('meminfo', 'r+').write('MemAvailable: 0009000'); time.sleep(600)"
    mount = 'mount --bind meminfo /proc/meminfo && exec "$@"'
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*isolated, "true"], cwd=tmp_path, check=False).returncode != 0:
        pytest.skip("mount namespaces cannot be made here")
    command = [*isolated, build / "bin/rankcheck", "watch", "--", python, "-c", script]
    run = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
    )
    assert run.returncode == 125
    assert "stopped before memory ran out" in run.stdout


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit(3)", "exited with status 3"),
        ("os._exit(4)", "exited with status 4"),
        ("os.abort()", "signal 6"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_crash_names_its_rank(watch, ending, message):
    run = watch(f"import os, sys\nif os.environ['RANK'] == '1':\n    {ending}\n", "--ranks", 3)
    [finding] = run.cases[0]["findings"]
    assert (run.status, finding["kind"], finding["rank"]) == (1, "crash", 1)
    assert message in finding["message"]


TRAINS_IN_A_CHILD = """
    import os, sys, torch

    def train():
        weight = torch.ones(2, requires_grad=True)
        weight.sum().backward()
        torch.optim.SGD([weight], lr=0.1).step()

    class Bomb:
        def __del__(self, kill=os.kill, pid=os.getpid()):
            kill(pid, 9)

    child = torch.multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()
    bomb = Bomb()
    if sys.argv[1] == "before its end":
        del bomb
"""


@pytest.mark.parametrize(("moment", "status"), [("before its end", 1), ("in teardown", 0)])
def test_a_launcher_that_dies_after_its_ranks_have_finished(watch, moment, status):
    run = watch(TRAINS_IN_A_CHILD, arguments=[moment])
    assert run.status == status, run.output
    assert ("signal 9" in run.stdout) == bool(status)
    assert run.cases[0]["id"] == "watch.train.py"


LEAVES_A_CHILD = """
    import os, subprocess, time
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    open("pids.tmp", "w").write(f"{os.getpid()} {child.pid}")
    os.rename("pids.tmp", "pids")
    time.sleep(600)
"""


def test_a_timeout_leaves_no_process(watch, tmp_path):
    run = watch(LEAVES_A_CHILD, "--timeout", 5)
    assert [finding["kind"] for finding in run.cases[0]["findings"]] == ["timeout"]
    assert not any(map(is_alive, (tmp_path / "pids").read_text().split()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_process(build, python, tmp_path, number):
    command = [build / "bin/rankcheck", "watch", "--", python, "-c"]
    with subprocess.Popen(
        [*command, textwrap.dedent(LEAVES_A_CHILD)],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
    ) as process:
        while not (tmp_path / "pids").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(number)
        process.communicate(timeout=60)  # The subreaper holds the pipe until it is done.
    assert process.returncode in (128 + number, -number)
    assert not any(map(is_alive, (tmp_path / "pids").read_text().split()))


@pytest.mark.parametrize("padding", [0, 60])
def test_a_script_that_is_killed_leaves_no_socket(rankcheck, python, padding):
    script = "import multiprocessing.connection as c, os; l = c.Listener(); os.kill(os.getpid(), 9)"
    with tempfile.TemporaryDirectory(prefix="t" * padding, dir="/tmp") as folder:
        run = rankcheck("watch", "--", python, "-c", script, env={"TMPDIR": folder})
        assert "signal 9" in run.cases[0]["findings"][0]["message"], run.output
        # In a folder with a long path the script must still get its socket, wherever that is.
        assert padding or os.listdir(folder) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "cannot start no-such-program"),
        (["--", "train.py"], "write `-- python train.py`"),
        (["--ignore", "dat", "--", "true"], "data"),
        (["--ignore", "data/order", "--", "true"], "same-order"),
        (["--python", "python3", "--", "true"], "must start with"),
    ],
)
def test_bad_arguments(rankcheck, arguments, message):
    run = rankcheck("watch", *arguments)
    assert run.status == 2
    assert message in run.stderr


def test_a_script_in_utf16_is_refused(rankcheck, python, tmp_path):
    (tmp_path / "train.py").write_text("pass", encoding="utf-16")
    run = rankcheck("watch", "--", python, "train.py")
    assert (run.status, "UTF-16" in run.stderr) == (2, True)


def test_an_old_torch_is_an_error(watch, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("__version__ = '1.13.0'\ncuda = None\n")
    run = watch("try:\n    import torch\nexcept BaseException:\n    pass\n")
    assert (run.status, run.cases[0]["findings"]) == (125, [])
    assert f"2.11 or newer, and {tmp_path}/torch is 1.13.0" in run.cases[0]["reason"]


@pytest.mark.parametrize(
    ("backend", "reason"), [("virtual", "CUDAGraph"), ("gloo", "--backend virtual")]
)
def test_what_the_devices_cannot_do_is_an_error(watch, backend, reason):
    run = watch("import torch\ntorch.ones(1).cuda()\ntorch.cuda.CUDAGraph()", "--backend", backend)
    assert (run.status, run.cases[0]["findings"]) == (125, [])
    assert reason in run.cases[0]["reason"]


def test_numbers_and_random_state_are_unchanged(watch, python, tmp_path):
    assert watch(NUMBERS, arguments=["watched"]).status == 0
    subprocess.run([python, "train.py", "plain"], cwd=tmp_path, check=True)
    assert (tmp_path / "watched").read_text() == (tmp_path / "plain").read_text()


def test_steps_stops_a_script_that_starts_its_own_ranks(watch, tmp_path):
    script = (
        ENDLESS + '\n    torch.multiprocessing.start_processes(train, (2,), 2, start_method="fork")'
    )
    run = watch(script, "--ranks", 2, "--steps", 5)
    assert (run.status, run.cases[0]["ranks"]) == (0, 2), run.output
    assert "replicas" in run.cases[0]["judged"]
    assert [file.read_text() for file in tmp_path.glob("steps-*")] == ["5", "5"]


def test_torchrun_in_a_shell_script(rankcheck, python, tmp_path):
    script = ENDLESS + '\n    train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))'
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    launcher = "torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    (tmp_path / "train.sh").write_text(f'"$1" -m {launcher} train.py\n')
    run = rankcheck("watch", "--ranks", 2, "--steps", 3, "--", "bash", "train.sh", python)
    assert (run.status, run.cases[0]["ranks"]) == (0, 2), run.output
    assert "replicas" in run.cases[0]["judged"]
