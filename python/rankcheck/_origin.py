"""The `sitecustomize` of every Python process that runs a revision, for `bisect` or `compare`.

PYTHONPATH does not get the last word on where a module comes from: the finder of an editable
installation goes before it, and a script may edit `sys.path`. So this leads imports from the user's
checkout to the tree under test, and writes down where packages came from, for origins.cpp to
judge. It is copied out of this package, and imports none of it.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

_TREE = os.environ["_RANKCHECK_BISECT_TREE"]
_CHECKOUTS = os.environ["_RANKCHECK_BISECT_CHECKOUT"].split("\n")
_RECORDS = os.environ["_RANKCHECK_BISECT_RECORDS"]
_NEVER_UNDER_TEST = sys.stdlib_module_names | {"rankcheck"}


@functools.cache
def _real(path: str) -> str:
    return os.path.realpath(path)


def _is_in(top: str, path: str | None) -> bool:
    """A virtual environment that lies in `top` is no part of it."""
    real = _real(path) + os.sep if path else ""
    return real.startswith(top + os.sep) and "/site-packages/" not in real[len(top) :]


def _moved(path: str) -> str:
    """The tree's counterpart of a path in the checkout, if it has one."""
    for checkout in _CHECKOUTS:
        if _is_in(checkout, path) and not _is_in(_TREE, path):
            counterpart = _TREE + _real(path)[len(checkout) :]
            if os.path.exists(counterpart):
                return counterpart
    return path


def _file(spec: ModuleSpec | None) -> str | None:
    return spec.origin if spec and spec.has_location else None


def _record(name: str, file: str | None) -> None:
    if file and name.partition(".")[0] not in _NEVER_UNDER_TEST:
        # A file for each process, since ranks that write one file are a finding.
        with open(os.path.join(_RECORDS, str(os.getpid())), "ab") as record:
            record.write(os.fsencode(f"{name}\0{_real(file)}\0"))


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = _file(getattr(sys.modules.get(name.rpartition(".")[0]), "__spec__", None))
        is_foreign = name in _NEVER_UNDER_TEST or (parent and not _is_in(_TREE, parent))
        if is_foreign or name in self._asking:
            return None
        spec = self._ask_others(name, path, target)
        file = _file(spec)
        if not _is_in(_TREE, file):
            folders = map(os.path.abspath, sys.path if path is None else path)
            own = PathFinder.find_spec(name, [_moved(folder) for folder in folders])
            if _is_in(_TREE, _file(own)):
                spec = own
            elif file and _moved(file) != file:
                spec = spec_from_file_location(name, _moved(file))
            elif file and parent and not own:
                # An editable installation offers what this commit lacks, from another commit.
                message = f"No module named {name!r} in the tree under test ({file} is not its own)"
                raise ModuleNotFoundError(message, name=name)
        if not parent:
            _record(name, _file(spec))
        return spec

    def _ask_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        self._asking.add(name)  # Some finders ask all the others in their turn.
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            specs = (finder.find_spec(name, path, target) for finder in finders)
            return next(filter(None, specs), None)
        finally:
            self._asking.discard(name)

    def find_distributions(self, context: Any) -> Iterable[Any]:
        """A package that asks for its own version gets its pyproject.toml's, unless it is built."""
        if not context.name:
            return []
        import importlib.metadata as metadata
        import re

        def plain(name: str) -> str:
            return re.sub(r"[-_.]+", "-", name).lower()

        project = _project()
        if plain(project.get("name", "")) != plain(context.name):
            return []
        others = list(metadata.MetadataPathFinder.find_distributions(context))
        is_built = any(_is_in(_TREE, str(other.locate_file(""))) for other in others)
        if is_built or (others and "version" not in project):
            return []
        text = f"Name: {project['name']}\nVersion: {project.get('version', '0+unknown')}\n"

        class Declared(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                if filename == "METADATA":
                    return text
                return others[0].read_text(filename) if others else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(_TREE, path)

        return [Declared()]


@functools.cache
def _project() -> dict[str, Any]:
    import tomllib

    try:
        with open(os.path.join(_TREE, "pyproject.toml"), "rb") as file:
            return dict(tomllib.load(file).get("project", {}))
    except (FileNotFoundError, tomllib.TOMLDecodeError):
        return {}


def _run_next_sitecustomize() -> None:
    """The one that this file hides: the system's, or the user's."""
    folders = [_real(each) for each in sys.path]
    here = _real(os.path.dirname(__file__))
    rest = [each for each in folders[folders.index(here) :] if each != here]
    spec = PathFinder.find_spec("sitecustomize", rest)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _install() -> None:
    # A .pth file has had its turn, and what it imported cannot be led elsewhere.
    for name, module in list(sys.modules.items()):
        if "." not in name and name != "sitecustomize":
            _record(name, _file(getattr(module, "__spec__", None)))
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    _run_next_sitecustomize()
    sys.meta_path.sort(key=lambda each: each is not finder)  # That may have put its own first.


_install()
