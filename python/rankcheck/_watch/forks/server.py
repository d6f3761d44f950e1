"""The side of the process that imports torch. Only its forks ever come to the script.

Each fork has a parent that waits for it. That one is made an orphan first, so that the command can
end all that a run has started and yet keep the server.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
import traceback
from typing import Any, NoReturn

from rankcheck._probe.digests import trace
from rankcheck._watch import originals
from rankcheck._watch.forks import likeness, stand_in
from rankcheck._watch.forks.stand_in import send_number

_THREADS = "OMP_NUM_THREADS"


def _can_fork() -> bool:
    """Neither threads nor CUDA's driver survive that."""
    has_driver = any(file.startswith("/dev/nvidia-uvm") for file in likeness.open_files().values())
    return threading.active_count() == 1 and not has_driver


def _fork_orphan(connection: socket.socket) -> bool:
    """True in the orphan. Its stand-in is told to go on only once the command can find it."""
    middle = os.fork()
    if middle == 0:
        if os.fork() != 0:
            os._exit(0)
        return True
    os.waitpid(middle, 0)
    with connection, contextlib.suppress(OSError):
        send_number(connection, 0)
    return False


def _accept(listener: socket.socket) -> socket.socket:
    """Returns in each orphan."""
    while _can_fork():
        connection, _ = listener.accept()
        if _fork_orphan(connection):
            return connection
    os._exit(0)


def _wait_for(pid: int, connection: socket.socket) -> NoReturn:
    def kill_with_stand_in() -> None:
        with contextlib.suppress(OSError):
            send_number(connection, pid)
            connection.recv(1)
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_with_stand_in).start()
    # It is not reaped, so that its id cannot pass to another process before that signal.
    end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert end is not None
    with contextlib.suppress(OSError):
        send_number(
            connection, end.si_status << 8 if end.si_code == os.CLD_EXITED else end.si_status
        )
    os._exit(0)


def _skip_destructors_of_imports() -> None:
    """torch's take longer than a small script's steps, and do nothing but free memory.

    Handlers run from the last to the first, so those that the script brings still do.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    libc["__cxa_atexit"](libc.fflush, None, None)


def _take_on(request: dict[str, Any], streams: list[int], own_variables: dict[str, str]) -> None:
    """`own_variables` are those that the imports have set."""
    import torch

    os.setpgid(0, 0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    threads = os.environ.get(_THREADS)
    os.environ.clear()
    os.environ.update(request["environment"] | own_variables)
    if os.environ.get(_THREADS) != threads:
        torch.set_num_threads(trace.variable(_THREADS, 0) or len(os.sched_getaffinity(0)))
    sys.argv[:], sys.orig_argv[:] = request["argv"], request["orig_argv"]
    trace.settings.clear()
    trace.settings.update(request["settings"])
    trace.process.pid = request["pid"]
    originals.read_environment()
    _skip_destructors_of_imports()
    # Python's own generator is seeded anew by the fork.
    torch.default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _serve(folder: str, key: str) -> None:
    if key != likeness.key():  # The script is started in a way that the command cannot repeat.
        os._exit(0)
    variables = dict(os.environ)
    with stand_in.open_socket(folder, key, listens=True) as listener:
        open(f"{folder}/{key}.ready", "w").close()
        gc.disable()
        importlib.import_module(
            "torch._dynamo"
        )  # Every optimizer does, and it is as slow as torch.
        gc.freeze()  # Or each fork's collector would visit, and so copy, all that is imported.
        gc.enable()
        connection = _accept(listener)
    with connection:
        size, streams, _, _ = socket.recv_fds(connection, 4, 3)
        if not size:
            os._exit(0)
        request = json.loads(connection.recv(int.from_bytes(size, "little"), socket.MSG_WAITALL))
        if likeness.hides_a_module(request["folders"]):
            os._exit(0)
        if pid := os.fork():
            for stream in streams:  # A pipe is to close with the script.
                os.close(stream)
            _wait_for(pid, connection)
    _take_on(request, streams, dict(os.environ.items() - variables.items()))


def serve(folder: str, key: str) -> None:
    """Returns only in a fork that is to run the script."""
    try:
        _serve(folder, key)
    except BaseException:  # Python would print it, and then run the script.
        traceback.print_exc()
        os._exit(125)
