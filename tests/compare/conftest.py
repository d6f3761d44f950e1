import textwrap

import pytest


@pytest.fixture
def python(build):
    return build / "bin/python"


@pytest.fixture
def compare(rankcheck, python, tmp_path):
    def run(script, *options, arguments=(), **settings):
        (tmp_path / "train.py").write_text(textwrap.dedent(script))
        return rankcheck("compare", *options, "--", python, "train.py", *arguments, **settings)

    return run
