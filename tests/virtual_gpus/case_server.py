"""Runs the cases for `test_virtual_gpus.py`.

Like a rank server, this installs the virtual GPUs, imports torch once, and forks the ranks of each
case that it is sent: `case_server.py LIBRARY FOLDER` reads names and answers in JSON lines.
"""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

from rankcheck import virtual_gpus

DEADLINE_SECONDS = 120


def run_rank(case, rank, folder):
    signal.alarm(DEADLINE_SECONDS)
    log = os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        virtual_gpus.set_device_count(4)
        case(rank, folder)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def run_case(case, ranks, folder):
    folder.mkdir()
    children = []
    for rank in range(ranks):
        if child := os.fork():
            children.append(child)
        else:
            run_rank(case, rank, folder)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    logs = [(folder / f"{rank}.log").read_text() for rank in range(ranks)]
    return {"statuses": statuses, "log": "\n".join(logs)}


def main(library, folder):
    virtual_gpus.install(Path(library))
    import cases_alone
    import cases_forked
    import cases_together

    for line in sys.stdin:
        name = line.strip()
        if alone := (vars(cases_alone) | vars(cases_forked)).get(name):
            result = run_case(lambda *_, alone=alone: alone(), 1, Path(folder, name))
        else:
            result = run_case(cases_together.in_group(name), 2, Path(folder, name))
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
