"""A run that is forked from a server is as a fresh process would be, or it is not forked."""

import json
import os

import pytest

# A fresh process is a child of the subreaper, which leads its session.
TELLS = """
import atexit, json, os, random, sys
import numpy, torch

def tell():
    facts = {
        "stood_in": os.getppid() != os.getsid(0),
        "same": [sys.argv, sys.path, __name__, os.getcwd(), os.environ["RANK"], hash("a")],
        "random": [random.random(), numpy.random.rand(), torch.rand(1).item()],
    }
    print(json.dumps(facts))

atexit.register(tell)
"""
# It prints what it finds as it starts, and fails against one rank, so that the logs are kept.
TRAINS = """
import os, sys
{}
print("forked" if "torch" in sys.modules else "fresh")
import torch
if os.environ["WORLD_SIZE"] == "1":
    sys.exit(1)
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
model(torch.rand(2, 2)).sum().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
"""


def log_of(run, name):
    return (run.out / run.cases[0]["logs"] / name).read_text()


def test_a_fork_has_what_a_fresh_process_has(compare):
    def facts(**env):
        run = compare(TELLS, arguments=["an argument", ""], env=env)
        return [json.loads(log_of(run, f"rank-{rank}.log")) for rank in range(2)]

    forked, fresh = facts(PYTHONHASHSEED=7), facts(PYTHONHASHSEED=7, RANKCHECK_FORK=0)
    assert [each["stood_in"] for each in forked + fresh] == [True, True, False, False]
    assert [each["same"] for each in forked] == [each["same"] for each in fresh]
    # With one seed for `hash`, both ranks come from one server.
    assert set(forked[0]["random"]).isdisjoint(forked[1]["random"])


def test_a_fork_ends_as_it_would_have_and_leaves_no_process(compare):
    script = """
        import os, subprocess, torch
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    run = compare(script, "--ranks=1", "--against=true")
    assert "died of signal 9" in run.cases[0]["findings"][0]["message"], run.output
    assert not os.path.exists(f"/proc/{int(log_of(run, 'rank-0.log'))}")


def test_a_module_of_the_scripts_is_not_hidden_by_one_that_torch_imports(compare, tmp_path):
    (tmp_path / "torchgen.py").write_text("raise SystemExit('mine was imported')")
    run = compare("import torch, torchgen", "--ranks=1", "--against=true")
    assert "mine was imported" in log_of(run, "rank-0.log")


@pytest.mark.parametrize(
    ("variable", "start"), [("WANDB_MODE", "forked"), ("MKL_NUM_THREADS", "fresh")]
)
def test_later_runs_are_forked_unless_the_script_sets_torch_up(compare, variable, start):
    run = compare(TRAINS.format(f"os.environ[{variable!r}] = '1'"))
    assert log_of(run, "rank-0.log").split()[0] == "fresh"
    assert log_of(run, "one-rank/rank-0.log").split()[0] == start
