"""Runs the cases of a file in fresh ranks, which are forked so that torch is imported only once.

`python FILE [NAME...]` prints a line of JSON for each case: its name, and its ranks' statuses.
"""

import json
import os
import signal
import sys
import tempfile
import traceback

import torch
import torch._dynamo
import torch.distributed as dist

DEADLINE_S = 40
CASES = {}


def case(ranks=1, **variables):
    """With several ranks, each has its device and is in an NCCL group."""

    def register(function):
        CASES[function.__name__] = (function, ranks, variables)
        return function

    return register


def run_rank(function, rank, ranks, store):
    signal.alarm(DEADLINE_S)
    try:
        if ranks > 1:
            os.environ["LOCAL_RANK"] = str(rank)
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    for name in sys.argv[1:] or CASES:
        function, ranks, variables = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            children = []
            for rank in range(ranks):
                if child := os.fork():
                    children.append(child)
                else:
                    os.environ.update(variables)
                    run_rank(function, rank, ranks, f"{folder}/store")
            ends = [os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children]
        print(json.dumps([name, ends]), flush=True)
