"""Runs under real torchrun and Open MPI, on this machine and across two network namespaces."""

import json
import shutil
import socket
import subprocess
import uuid

import pytest

GLOO = ("--backend", "gloo")
ADDRESSES = ("10.201.0.1", "10.201.0.2")  # They exist inside the test's namespaces only.

needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def results(folder):
    return json.loads((folder / "rankcheck-results/results.json").read_text())


def torchrun(build, *options):
    return (build / "bin/python", "-m", "torch.distributed.run", *options, "--no-python")


@pytest.fixture
def hosts(tmp_path):
    """Two command prefixes: each has a network stack and a temporary folder of its own."""
    names = [f"rankcheck-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True)

    try:
        ip("netns", "add", names[0])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("network namespaces cannot be created here")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        private = tmp_path / "private"
        private.mkdir()
        # `ip netns exec` has mounts of its own, so neither host sees the other's files.
        script = 'mount -t tmpfs none "$0" && TMPDIR="$0" exec "$@"'
        yield [("ip", "netns", "exec", name, "sh", "-c", script, private) for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def start_like_srun(processes, build, arguments_by_rank, hosts=None, **variables):
    """Starts each rank with the variables that srun(1) documents."""
    port = free_port()
    for rank, arguments in enumerate(arguments_by_rank):
        processes.start(
            *(hosts[rank] if hosts else ()),
            *(build / "bin/rankcheck", *arguments),
            SLURM_PROCID=rank,
            SLURM_STEP_NUM_TASKS=len(arguments_by_rank),
            SLURM_STEP_NUM_NODES=2 if hosts else 1,
            SLURM_STEP_NODELIST="10.201.0.[1-2]" if hosts else "node7",
            MASTER_PORT=port,
            **variables,
        )


def test_reproduce_takes_its_ranks_from_torchrun(build, processes, tmp_path):
    processes.start(
        *torchrun(
            build, "--nproc-per-node=3", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
        ),
        *(build / "bin/rankcheck", "reproduce", "rank-specific-state", "--backend", "virtual"),
    )
    assert processes.statuses() == [0], processes.output()
    cases = results(tmp_path)["cases"]
    assert {(case["ranks"], case["verdict"]) for case in cases} == {(3, "pass")}
    [crash] = [case for case in cases if case["fault"] == "rank0-logger-name"]
    assert [finding["rank"] for finding in crash["findings"]] == [1, 2]
    assert processes.output().count("Results:") == 1


@needs_mpirun
def test_mpirun_needs_no_address_on_one_machine(build, processes, scenario, tmp_path):
    processes.start(
        *MPIRUN, "-n", 3, build / "bin/rankcheck", "run", scenario, *GLOO, "--ranks=2,3"
    )
    assert processes.statuses() == [0], processes.output()
    assert [case["ranks"] for case in results(tmp_path)["cases"]] == [2, 3]


def test_every_rank_exits_with_the_verdict(build, processes, tmp_path):
    point = ("--variant=text", "--strategy=ddp", "--precision=fp32", *GLOO)
    start_like_srun(processes, build, [("run", "--fault=rank-local-unused", *point)] * 3)
    assert processes.statuses() == [1, 1, 1], processes.output()
    [case] = results(tmp_path)["cases"]
    assert [finding["kind"] for finding in case["findings"]] == ["hang", "mismatch"]


def test_after_a_loss_an_agent_ends_its_rank_that_returned(
    build, processes, swallowed_loss, tmp_path
):
    start_like_srun(processes, build, [swallowed_loss] * 3)
    assert processes.statuses() == [1, 1, 1], processes.output()
    [finding] = results(tmp_path)["cases"][0]["findings"]
    assert (finding["kind"], finding["rank"]) == ("false-success", 1)


def test_one_torchrun_job_may_run_several_commands(build, processes, scenario):
    # The second time, rank 1 looks for rank 0's port before it is there.
    script = '"$@" && { [ "$RANK" = 1 ] || sleep 3; } && "$@"'
    address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
    processes.start(
        *torchrun(build, "--nproc-per-node=2", *address),
        *("sh", "-c", script, "sh", build / "bin/rankcheck", "run", scenario, *GLOO),
    )
    assert processes.statuses() == [0], processes.output()
    assert processes.output().count("1 passed") == 2


def test_an_earlier_verdict_does_not_outlast_a_rendezvous_that_fails(rankcheck, scenario):
    assert rankcheck("run", scenario, *GLOO, "--ranks=1").status == 0
    with socket.create_server(("127.0.0.1", 0)) as taken:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": taken.getsockname()[1]}
        run = rankcheck("run", scenario, env={"RANK": 0, "WORLD_SIZE": 2} | place)
    assert (run.status, run.cases) == (125, [])
    assert "cannot listen" in run.output


def test_every_rank_exits_2_for_a_file_that_rank_0_cannot_read(build, processes):
    start_like_srun(processes, build, [("run", "absent.toml")] * 2)
    assert processes.statuses() == [2, 2]
    assert processes.output().count("absent.toml") == 1


def test_more_ranks_than_the_launcher_has_are_refused(build, processes, scenario):
    start_like_srun(processes, build, [("run", scenario, "--ranks", "4")] * 2)
    assert processes.statuses() == [2, 2]
    assert "srun started 2 ranks" in processes.output()


def test_a_server_that_dies_on_another_rank_costs_one_case(
    build, processes, misbehaving, scenario, tmp_path
):
    arguments = ("run", scenario, "--trainer", misbehaving, "--ranks=1,2", "--backend=gloo,virtual")
    start_like_srun(processes, build, [arguments] * 2, MISDEED="kill-server")
    assert processes.statuses() == [125, 125], processes.output()
    verdicts = [(case["ranks"], case["verdict"]) for case in results(tmp_path)["cases"]]
    assert sorted(verdicts) == [(1, "pass"), (1, "pass"), (2, "error"), (2, "error")]


def test_the_first_node_may_know_itself_as_loopback(build, processes, hosts, scenario, tmp_path):
    for node, address in enumerate(["127.0.0.1", ADDRESSES[0]]):
        options = ("--nnodes=2", f"--node-rank={node}", f"--master-addr={address}")
        command = (build / "bin/rankcheck", "run", scenario, "--backend=gloo")
        processes.start(*hosts[node], *torchrun(build, *options), *command)
    assert processes.statuses() == [0, 0], processes.output()
    assert [(case["ranks"], case["verdict"]) for case in results(tmp_path)["cases"]] == [
        (2, "pass")
    ]


def test_torchrun_resumes_across_hosts_that_share_no_files(
    build, processes, hosts, scenario, tmp_path
):
    for node, host in enumerate(hosts):
        options = ("--nnodes=2", f"--node-rank={node}", "--nproc-per-node=2")
        processes.start(
            *host,
            *torchrun(build, *options, f"--master-addr={ADDRESSES[0]}"),
            # Only rank 0 reads the scenario.
            *(build / "bin/rankcheck", "run", "absent.toml" if node else scenario),
            *("--backend", "gloo,virtual"),
        )
    assert processes.statuses() == [0, 0], processes.output()
    cases = results(tmp_path)["cases"]
    assert [(case["ranks"], case["verdict"]) for case in cases] == [(4, "pass")] * 2
    assert all("resume" in case["judged"] for case in cases)


def test_torchrun_validates_across_hosts(build, processes, hosts, tmp_path):
    for node, host in enumerate(hosts):
        options = ("--nnodes=2", f"--node-rank={node}", "--nproc-per-node=2")
        processes.start(
            *host,
            *("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', ADDRESSES[node]),
            *torchrun(build, *options, f"--master-addr={ADDRESSES[0]}"),
            *(build / "bin/rankcheck", "validate"),
            CUDA_VISIBLE_DEVICES="",
        )
    assert processes.statuses() == [0, 0], processes.output()
    assert {(case["ranks"], case["verdict"]) for case in results(tmp_path)["cases"]} == {
        (4, "pass")
    }
    hardware = results(tmp_path)["hardware"]
    ranks = {host["name"]: host["ranks"] for host in hardware["hosts"]}
    assert ranks == {ADDRESSES[0]: [0, 1], ADDRESSES[1]: [2, 3]}
    assert len(hardware["links"]) == 12


@needs_mpirun
def test_mpirun_runs_across_hosts(build, processes, hosts, scenario, tmp_path):
    first, second = (
        ("-n", 1, "-x", f"MASTER_ADDR={ADDRESSES[0]}", *host, build / "bin/rankcheck", "run")
        for host in hosts
    )
    processes.start(*MPIRUN, *first, scenario, *GLOO, ":", *second, scenario, *GLOO)
    assert processes.statuses() == [0], processes.output()
    assert [case["ranks"] for case in results(tmp_path)["cases"]] == [2]


@pytest.mark.parametrize("loss", ["killed", "cut off"])
def test_losing_a_node_ends_the_run_and_keeps_the_finished_cases(
    build, processes, hosts, misbehaving, scenario, tmp_path, loss
):
    asleep = tmp_path / "asleep"
    arguments = ("run", scenario, "--trainer", misbehaving, *GLOO, "--ranks=1,2", "--timeout=86400")
    start_like_srun(processes, build, [arguments] * 2, hosts, MISDEED="sleep", ASLEEP_FILE=asleep)
    processes.wait_until(asleep.exists)
    if loss == "killed":
        processes.started[1].kill()
    else:
        subprocess.run([*hosts[1], "ip", "link", "set", "wire", "down"], check=True)

    assert processes.statuses() == [125, -9 if loss == "killed" else 125], processes.output()
    assert not results(tmp_path)["complete"]
    assert [(case["ranks"], case["verdict"]) for case in results(tmp_path)["cases"]] == [
        (1, "pass")
    ]
    assert "rank 1 on" in processes.output()
    processes.wait_until(lambda: not processes.alive())
