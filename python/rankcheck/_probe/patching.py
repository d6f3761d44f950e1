"""How the probe gets between a script and its libraries. This module does not import torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def wrap(owner: object, name: str, *aliases: object) -> Callable[[Callable[..., Any]], None]:
    """Puts the decorated function in the place of `owner.name`, and of that name in `aliases`.

    It gets the original as its first argument.
    """

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        for each in (owner, *aliases):
            setattr(each, name, wrapper)

    return install


def before(owner: object, name: str, observer: Callable[..., object]) -> None:
    """`observer` gets the arguments of each call of `owner.name`, ahead of that call."""

    @wrap(owner, name)
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return original(*args, **kwargs)


def after(owner: object, name: str, observer: Callable[..., object]) -> None:
    """As `before`, once the call has returned."""

    @wrap(owner, name)
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        observer(*args, **kwargs)
        return result


class _ImportHooks:
    def __init__(self) -> None:
        self.before: dict[str, Callable[[], None]] = {}
        self.after: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Libraries also call this only to ask whether a package exists, so it runs no hook."""
        if name not in self.after:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or spec.loader is None:
            return spec

        @wrap(spec.loader, "exec_module")
        def execute(original: Callable[[ModuleType], None], module: ModuleType) -> None:
            if module.__name__ in self.before:
                self.before.pop(module.__name__)()
            original(module)
            for hook in self.after.pop(module.__name__, ()):  # A loader may serve others too.
                hook(module)

        return spec


_hooks = _ImportHooks()


def when_imported(
    name: str, hook: Callable[[ModuleType], None], prepare: Callable[[], None] | None = None
) -> None:
    """Imports nothing. For a module that is there already, it calls `hook` at once.

    `prepare` runs just ahead of the module's own code. If a hook waits for the module already,
    this one runs after it, even if the module is being imported just now.
    """
    if name in sys.modules and name not in _hooks.after:
        hook(sys.modules[name])
        return
    if _hooks not in sys.meta_path:
        sys.meta_path.insert(0, _hooks)
    _hooks.after.setdefault(name, []).append(hook)
    if prepare is not None:
        _hooks.before[name] = prepare
