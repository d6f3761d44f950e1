"""The commands of the README and the walk-through print what those pages show."""

import os
import re
import shutil
import subprocess

import pytest


def without_times(text):
    return re.sub(r" +\d+\.\d+s\b", " TIME", text)


@pytest.mark.parametrize("page", ["README.md", "docs/walk-through.md"])
def test_a_page_shows_the_real_output(pytestconfig, build, tmp_path, page):
    shutil.copytree(pytestconfig.rootpath / "examples", tmp_path / "examples")
    text = (pytestconfig.rootpath / page).read_text()
    transcript = "".join(re.findall(r"^```console\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE)
    assert any("FAIL" in shown for _, shown in steps)

    folder = tmp_path
    variables = os.environ | {"PATH": f"{build / 'bin'}:{os.environ['PATH']}"}
    for command, shown in steps:
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            continue
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        output = done.stdout + done.stderr
        assert done.returncode == ("FAIL" in shown), output
        # A page may leave out the start and the end of the output.
        assert without_times(shown.removeprefix("...\n")) in without_times(output)
