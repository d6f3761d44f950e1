import textwrap

import pytest
from habits import SCRIPT


@pytest.fixture
def python(build):
    return build / "bin/python"


@pytest.fixture
def compare(rankcheck, python, tmp_path):
    def run(script, *options, arguments=(), **settings):
        (tmp_path / "train.py").write_text(textwrap.dedent(script))
        return rankcheck("compare", *options, "--", python, "train.py", *arguments, **settings)

    return run


@pytest.fixture
def compare_habit(compare):
    def run(habit, *options, error=0):
        script = SCRIPT.format(habit=textwrap.dedent(habit))
        return compare(script, *options, env={"ERROR": error})

    return run
