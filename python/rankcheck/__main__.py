"""The `rankcheck` command of a pip installation: it becomes the compiled one in this package."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn


def variables_for_torch(prefix: Path) -> dict[str, str]:
    """Leads the compiled programs to this interpreter's torch.

    On their own they look for it beside this package. It is elsewhere after `pip install --user`,
    or in a virtual environment that inherits it.
    """
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return {}
    torch = Path(spec.origin).parent
    if torch.resolve() == (prefix.parent / "torch").resolve():
        return {}
    folders = [
        (torch / "lib/libtorch_cpu.so").resolve().parent,
        *torch.parent.glob("nvidia/*/lib"),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    return {
        "_RANKCHECK_TORCH_PACKAGE": str(torch),
        "LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in folders if folder),
    }


def main() -> NoReturn:
    """Replaces this process, so that signals and the exit status are the command's own."""
    command = (Path(__file__).parent / "bin/rankcheck").resolve()
    # Python ignores these two, and a program that it becomes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = os.environ | variables_for_torch(prefix=command.parent.parent)
    environment["_RANKCHECK_PYTHON"] = sys.executable
    os.execve(command, ["rankcheck", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
