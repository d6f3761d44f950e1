"""What the probe makes of torch's operators. ci/torches runs this on each release of torch."""

import json

import pytest

START = """
import os, threading, torch, torch.distributed as dist
from torch import nn
dist.init_process_group("gloo")
rank = dist.get_rank()
"""

CALLS = """
x = torch.ones(2, 3)
dist.all_reduce(x, dist.ReduceOp.MAX)
dist.broadcast(x, 1)
dist.all_gather_into_tensor(torch.empty(4, 3), x)
dist.send(x, 1, tag=7) if rank == 0 else dist.recv(x, 0, tag=7)
alone = dist.new_group([0])
if rank == 0:
    dist.barrier(alone)
try:
    dist.all_gather([torch.ones(5)] * 2, x)
except (RuntimeError, ValueError):
    pass
model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    model(x * rank + step).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
assert torch._C._len_torch_dispatch_stack() == 0, "DDP has declared it all"
"""

# Each rank has half of the hidden units. Only an exchange that feeds the loss makes that sound.
TENSOR_PARALLEL = """
import torch.distributed._functional_collectives as functional

class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context, partial):
        if HOW == "functional":
            return functional.all_reduce(partial, "sum", dist.group.WORLD).wait()
        total = partial.clone()
        dist.all_reduce(total)
        return partial.clone() if HOW == "only logged" else total

    @staticmethod
    def backward(context, gradient):
        return gradient

def train():
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 6, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(7)
    for batch in torch.randn(4, 5, 6):
        Sum.apply(model(batch)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

if HOW == "on a thread":
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
else:
    train()
"""

OWN_MODE_AND_COMPILER = """
import torch, torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    dist.init_process_group("gloo")
    torch.ones(2, 2) @ torch.ones(2, 2)
torch.ones(2, 2) @ torch.ones(2, 2)
assert counter.get_total_flops() == 16

graphs = []
torch.manual_seed(0)
model = torch.nn.Linear(3, 1, bias=False)
compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    compiled(torch.rand(4, 3) + dist.get_rank()).sum().backward()
    dist.all_reduce(model.weight.grad, dist.ReduceOp.SUM)
    optimizer.step()
    optimizer.zero_grad()
assert len(graphs) == 1
"""

UNDER_A_MODE = """
import copy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

@torch.library.custom_op("own::is_on_meta", mutates_args=())
def is_on_meta(x: torch.Tensor) -> torch.Tensor:
    with torch.device("meta"):
        return x + torch.zeros(1).is_meta

assert is_on_meta(torch.zeros(1)) == 1
with torch._subclasses.FakeTensorMode():
    assert nn.Linear(4, 3)(torch.randn(2, 4)).shape == (2, 3)

torch.manual_seed(0)
model = copy.deepcopy(nn.Linear(4, 4))
model.bias.data.zero_()
fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    model(torch.randn(2, 4) + rank).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_collectives_from_python_and_from_ddps_reducer(watch, tmp_path):
    run = watch(START + CALLS, "--ranks=2", env={"RANKCHECK_KEEP": tmp_path / "kept"})
    assert run.status == 0, run.output
    traces = [
        [json.loads(line) for line in file.read_text().splitlines()]
        for file in (tmp_path / "kept").rglob("*.trace")
    ]
    (events,) = (each for each in traces if each[0]["rank"] == 0)
    events = [each for each in events if each["event"] in ("collective", "refused")]
    calls = [each for each in events if each["event"] == "collective"]
    assert [(each["operation"], each["options"]) for each in calls[:6]] == [
        ("all_reduce", "max"),
        ("broadcast", "root 1"),
        ("all_gather_into_tensor", ""),
        ("send", "peer 1, tag 7"),
        ("barrier", ""),
        ("all_gather", ""),
    ]
    assert calls[2]["outputs"] == [{"dtype": "float32", "shape": [4, 3], "device": "cpu"}]
    assert [each.get("members") for each in calls[3:5]] == [None, [0]]
    assert events[events.index(calls[5]) + 1] == {"event": "refused", "unsent": True}
    assert (calls[-1]["operation"], calls[-1]["inputs"][0]["shape"]) == ("all_reduce", [3])


@pytest.mark.parametrize("how", ["in place", "functional", "on a thread"])
def test_an_exchange_that_feeds_the_loss_is_tensor_parallelism(watch, how):
    run = watch(f"{START}HOW = {how!r}\n{TENSOR_PARALLEL}", "--ranks=2")
    assert (run.status, run.cases[0]["strategy"]) == (0, "tp"), run.output


def test_one_that_does_not_is_not(watch):
    run = watch(f"{START}HOW = 'only logged'\n{TENSOR_PARALLEL}", "--ranks=2")
    assert run.status == 1, run.output


def test_a_scripts_own_mode_and_torch_compile_work_as_unwatched(watch):
    run = watch(OWN_MODE_AND_COMPILER, "--ranks=2")
    assert run.status == 0, run.output


def test_what_a_dispatch_mode_could_break(watch):
    run = watch(START + UNDER_A_MODE, "--ranks=2")
    assert (run.status, "gradient" in run.cases[0]["judged"]) == (0, True), run.output
