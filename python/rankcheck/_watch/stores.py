"""Keeps the ranks' stores off the network. torch's listens on all interfaces, whatever its host."""

import socket
from collections.abc import Callable
from typing import Any

from torch._C._distributed_c10d import TCPStore

from rankcheck._probe.patching import wrap

_LOOPBACK = "127.0.0.1"
# The constructor's positional parameters.
_PARAMETERS = (
    "host_name",
    "port",
    "world_size",
    "is_master",
    "timeout",
    "wait_for_workers",
    "multi_tenant",
    "master_listen_fd",
    "use_libuv",
)


def _is_this_machine(host: str) -> bool:
    """Only an address of its own can be bound to."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as attempt:
            attempt.bind(address)
    except OSError:
        return False
    return True


def _listen(options: dict[str, Any]) -> None:
    try:
        listener = socket.create_server((_LOOPBACK, options["port"]))
    except OSError:
        return  # torch shares the server that this process has there, or fails in its own words.
    options["port"] = listener.getsockname()[1]
    options["master_listen_fd"] = listener.detach()


def install() -> None:
    """All ranks are on this machine, so each may reach its store over loopback."""

    @wrap(TCPStore, "__init__")
    def create(original: Callable[..., None], store: object, *args: Any, **kwargs: Any) -> None:
        options = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        is_local = options.get("is_master") or _is_this_machine(options.get("host_name", ""))
        if is_local and "port" in options and options.get("master_listen_fd") is None:
            options["host_name"] = _LOOPBACK
            if options.get("is_master"):
                _listen(options)
        original(store, **options)
