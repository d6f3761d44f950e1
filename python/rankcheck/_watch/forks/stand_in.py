"""The side of the process that the command has started. It never imports torch."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import socket
import sys
import time
from typing import NoReturn

from rankcheck._probe.digests import trace
from rankcheck._watch.forks import likeness

SERVER_VARIABLE = "_RANKCHECK_FORK_SERVER"  # Has the key that the process is to serve.

_LONGEST_WAIT_S = 20  # For a server to listen, which it does before it imports anything.
_POLL_PERIOD_S = 0.005
_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


def open_socket(folder: str, name: str, *, listens: bool) -> socket.socket:
    """By way of a descriptor, since a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    end = socket.socket(socket.AF_UNIX)
    try:
        (end.bind if listens else end.connect)(f"/proc/self/fd/{descriptor}/{name}")
        if listens:
            end.listen()
    except OSError:
        end.close()
        raise
    finally:
        os.close(descriptor)
    return end


def _publish(path: str, content: bytes) -> None:
    with open(f"{path}.{os.getpid()}", "wb") as file:
        file.write(content)
    os.rename(file.name, path)


def _end_as(status: int) -> NoReturn:
    trace.process.closed = True  # The fork has recorded the end.
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _stand_in_for(pid: int, connection: socket.socket) -> NoReturn:
    def pass_on(number: int, _frame: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    status = int(signal.SIGKILL)  # If the fork's parent is killed.
    try:
        for name in _PASSED_ON:
            signal.signal(getattr(signal, name), pass_on)
        status = receive_number(connection)
    finally:
        _end_as(status)


def send_number(connection: socket.socket, number: int) -> None:
    connection.sendall(number.to_bytes(4, "little"))


def receive_number(connection: socket.socket) -> int:
    data = connection.recv(4, socket.MSG_WAITALL)
    if len(data) < 4:
        raise ConnectionResetError("the other process has gone")
    return int.from_bytes(data, "little")


class StandIn:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._key = likeness.key()
        self._pid = os.getpid()
        self._start = os.getcwd()
        self._variables = likeness.early_variables(os.environ)
        self._path = list(sys.path)
        # An earlier run of this command line has found that a fork will do.
        self._evidence = f"{folder}/{self._key}-{likeness.digest(sys.argv)}.fit"

    def hand_over(self) -> None:
        """Returns only if this process must run the script itself."""
        if os.path.exists(self._evidence):
            with open(self._evidence) as file:
                folders = json.load(file)
        elif likeness.starts_with_torch(sys.argv[0]):
            folders = [os.path.dirname(os.path.realpath(sys.argv[0]))]
        else:
            return
        self._ask_for_server()
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while not os.path.exists(f"{self._folder}/{self._key}.ready"):
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_PERIOD_S)
        request = {
            "pid": self._pid,
            "argv": sys.argv,
            "orig_argv": sys.orig_argv,
            "environment": dict(os.environ),
            "settings": trace.settings,
            "folders": folders,
        }
        data = json.dumps(request).encode()
        # A server declines by hanging up.
        with (
            contextlib.suppress(OSError),
            open_socket(self._folder, self._key, listens=False) as server,
        ):
            receive_number(server)
            socket.send_fds(server, [len(data).to_bytes(4, "little")], [0, 1, 2])
            server.sendall(data)
            _stand_in_for(receive_number(server), server)

    def importing_torch(self) -> None:
        """The script runs in this process. Later runs may be forks, unless it has set torch up."""
        if os.getpid() != self._pid or likeness.early_variables(os.environ) != self._variables:
            return
        folders = [os.path.abspath(each) for each in sys.path if each not in self._path]
        with contextlib.suppress(OSError):
            self._ask_for_server()
            _publish(self._evidence, json.dumps(folders).encode())

    def _ask_for_server(self) -> None:
        """Each field starts with a letter: f for the folder, a for arguments, v for variables."""
        variables = likeness.first_environment() | {SERVER_VARIABLE: self._key}
        fields = [f"f{self._start}", *(f"a{each}" for each in (sys.executable, *sys.orig_argv[1:]))]
        fields += [f"v{name}={value}" for name, value in variables.items()]
        _publish(f"{self._folder}/{self._key}.wanted", os.fsencode("\0".join(fields)))
