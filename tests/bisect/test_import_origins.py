"""python/rankcheck/_origin.py, against the ways in which Python finds another copy."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

# As scikit-build-core's and meson-python's, it goes before the path.
EDITABLE_FINDER = """\
import importlib.util, os, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        stem = os.path.join({folder!r}, *name.split(".")[1:])
        for file in (stem + "/__init__.py", stem + ".py"):
            if name.split(".")[0] == "lib" and os.path.exists(file):
                return importlib.util.spec_from_file_location(name, file)

sys.meta_path.insert(0, Finder)
"""


class Step:
    """A checkout with a virtual environment in it, and a tree at another commit."""

    def __init__(self, top, build):
        self.top = top
        self.checkout, self.tree = top / "checkout", top / "tree"
        for side in ("checkout", "tree"):
            self.write(f"{side}/python/lib/__init__.py", "")
            self.write(f"{side}/python/lib/loop.py", f"SIDE = {side!r}")
        self.write("checkout/python/lib/newer.py", "")
        venv.create(self.checkout / ".venv", symlinks=True)
        self.site = f"checkout/.venv/lib/python3.{sys.version_info.minor}/site-packages"
        (top / "hook/records").mkdir(parents=True)
        source = build / "share/rankcheck/python/rankcheck/_origin.py"
        shutil.copy(source, top / "hook/sitecustomize.py")

    def write(self, name, text):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def python(self, code):
        variables = {
            "PYTHONPATH": f"{self.top / 'hook'}:{self.tree}",
            "_RANKCHECK_BISECT_TREE": self.tree,
            "_RANKCHECK_BISECT_CHECKOUT": self.checkout,
            "_RANKCHECK_BISECT_RECORDS": self.top / "hook/records",
        }
        return subprocess.run(
            [self.checkout / ".venv/bin/python", "-Pc", code],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        ).stdout.strip()

    def recorded(self):
        (record,) = (self.top / "hook/records").iterdir()
        fields = record.read_text().split("\0")
        return dict(zip(fields[::2], fields[1::2], strict=False))


@pytest.fixture
def step(tmp_path, build):
    return Step(tmp_path.resolve(), build)


@pytest.mark.parametrize("way", ["pth", "finder", "script"])
def test_imports_from_the_checkout_come_from_the_tree(step, way):
    root = str(step.checkout / "python")
    step.write(f"{step.site}/editable.py", EDITABLE_FINDER.format(folder=root + "/lib"))
    step.write(f"{step.site}/lib.pth", {"pth": root, "finder": "import editable"}.get(way, ""))
    first = f"import sys; sys.path.insert(0, {root!r}); " if way == "script" else ""

    assert step.python(first + "import lib.loop; print(lib.loop.SIDE)") == "tree"
    assert step.recorded()["lib"] == str(step.tree / "python/lib/__init__.py")
    assert "No module named 'lib.newer'" in step.python(first + "import lib.newer")


def test_installed_and_preloaded_copies_are_recorded(step):
    step.write(f"{step.site}/installed/__init__.py", "")
    step.write(f"{step.site}/lib.pth", f"{step.checkout / 'python'}\nimport lib")
    assert step.python("import installed, json") == ""
    assert step.recorded() == {
        "lib": str(step.checkout / "python/lib/__init__.py"),
        "installed": str(step.top / step.site / "installed/__init__.py"),
    }


def test_the_hidden_sitecustomize_still_runs(step):
    step.write(f"{step.site}/sitecustomize.py", "print('customized')")
    assert step.python("pass") == "customized"


def test_a_package_is_told_its_own_version(step):
    ask = "from importlib.metadata import version; print(version('My_Lib'))"
    step.write("tree/pyproject.toml", '[project]\nname = "my-lib"\ndynamic = ["version"]')
    assert step.python(ask) == "0+unknown"
    step.write(f"{step.site}/my_lib-9.dist-info/METADATA", "Name: my-lib\nVersion: 9")
    assert step.python(ask) == "9"
    step.write("tree/pyproject.toml", '[project]\nname = "my-lib"\nversion = "1.2"')
    assert step.python(ask) == "1.2"
    step.write("tree/my_lib.egg-info/PKG-INFO", "Name: my-lib\nVersion: 1.2.dev3")
    assert step.python(ask) == "1.2.dev3"
