"""What the tests of abuse share. They run a sample, and under ci/abuse their full size."""

import os
import subprocess

import pytest

FULL_SIZE = "RANKCHECK_ABUSE" in os.environ


def sample(*always, rest=()):
    return [*always, *(rest if FULL_SIZE else ())]


def with_mounts(script, *arguments):
    """The start of a command line that runs `script` with mounts of its own."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*command, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("mount namespaces cannot be created here")
    return [*command, script, "sh", *map(str, arguments)]
