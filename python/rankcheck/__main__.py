"""The `rankcheck` command of a pip installation: it becomes the compiled one in this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Replaces this process, so that signals and the exit status are the command's own."""
    command = (Path(__file__).parent / "bin/rankcheck").resolve()
    # Python ignores these two, and a program that it becomes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = os.environ | {"_RANKCHECK_PYTHON": sys.executable}
    os.execve(command, ["rankcheck", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
