"""Whether a fork of a process that has imported torch is as good as a fresh process."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import os
import sys
from collections.abc import Mapping

from rankcheck._probe.digests import trace

# Python, torch or a library under them reads these as it loads, and never again.
_READ_EARLY = (
    *(
        "PYTHON",
        "LD_",
        "LANG",
        "LC_",
        "TZ",
        "TMP",
        "HOME",
        "MALLOC",
        "GLIBC_",
        "_RANKCHECK_BISECT_",
    ),
    *("TORCH", "PYTORCH", "ATEN_", "C10", "GLOG_", "TRITON", "CUDA", "CUBLAS", "NCCL_", "GLOO_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "NPY_", "NUMPY_", "TQDM_"),
)
_INHERITED = ("Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "Cpus_allowed", "Mems_allowed")


def early_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_EARLY)}


def first_environment() -> dict[str, str]:
    """As the process got it."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(each).partition("=") for each in file.read().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def open_files() -> dict[int, str]:
    files = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # That of the listing itself.
            files[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return files


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def key() -> str:
    """Stands for all that a fork cannot take on. The seed of `hash` is part of that, so each rank
    has a server of its own, and a set has another order on each, as under torchrun.
    """
    variables = early_variables(first_environment())
    variables.pop("OMP_NUM_THREADS", None)  # One rank and several differ in it. A fork sets it.
    with open("/proc/self/status") as status, open("/proc/self/limits") as limits:
        inherited = [line for line in status if line.startswith(_INHERITED)] + list(limits)
    namespaces = [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid")]
    files = [each for each in open_files().items() if each[0] > 2 and os.get_inheritable(each[0])]
    up_to_script = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    python = (sys.executable, up_to_script, sys.path, os.getcwd(), trace.settings["backend"])
    return digest((python, sorted(variables.items()), inherited, namespaces, sorted(files)))


def starts_with_torch(script: str) -> bool:
    """The script does nothing before it imports torch, but import what torch would too. Nor does it
    name one of torch's variables, some of which are read only when the compiler is imported.
    """
    try:
        if not os.path.isfile(script):  # Reading a pipe would use it up.
            return False
        with open(script, "rb") as file:
            text = file.read()
        statements = [] if b"TORCH" in text else ast.parse(text).body
    except (OSError, SyntaxError, ValueError):
        return False
    for each in statements:
        if isinstance(each, ast.Import):
            modules = [alias.name for alias in each.names]
        elif isinstance(each, ast.ImportFrom) and each.level == 0:
            modules = [each.module or ""]
        elif isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant):
            continue
        else:
            return False
        for package in (module.partition(".")[0] for module in modules):
            if package not in sys.stdlib_module_names and package != "numpy":
                return package == "torch"
    return False


def hides_a_module(folders: list[str]) -> bool:
    """A module of the script's has the name of one that this process has imported already."""
    for folder in filter(os.path.isdir, folders):
        for name in os.listdir(folder):
            module = sys.modules.get(name.removesuffix(".py"))
            file = os.path.join(folder, name, *([] if name.endswith(".py") else ["__init__.py"]))
            if module and os.path.exists(file) and getattr(module, "__file__", None) != file:
                return True
    return False
