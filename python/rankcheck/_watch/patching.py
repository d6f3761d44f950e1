"""How the probe gets between a script and its libraries."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rankcheck._watch import trace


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


def guarded(observer: Callable[..., object]) -> Callable[..., None]:
    """A failure of the probe's own leaves the script running, and the case without a verdict."""

    @functools.wraps(observer)
    def observe(*args: Any, **kwargs: Any) -> None:
        if trace.process.closed:
            return
        try:
            observer(*args, **kwargs)
        except Exception as error:
            traceback.print_exc()
            trace.record_last("unwatchable", why=f"the probe failed: {error!r}")

    return observe


class _ImportHooks:
    def __init__(self) -> None:
        self.before: dict[str, Callable[[ModuleSpec | None], None]] = {}
        self.after: dict[str, Callable[[ModuleType], None]] = {}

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
            after = self.after.pop(module.__name__, None)  # A loader may serve other modules too.
            if module.__name__ in self.before:
                self.before.pop(module.__name__)(module.__spec__)
            original(module)
            if after is not None:
                after(module)

        return spec


_hooks = _ImportHooks()


def when_imported(
    name: str,
    after: Callable[[ModuleType], None],
    before: Callable[[ModuleSpec | None], None] | None = None,
) -> None:
    """Imports nothing. For a module that is there already, it calls `after` at once."""
    if name in sys.modules:
        after(sys.modules[name])
        return
    if _hooks not in sys.meta_path:
        sys.meta_path.insert(0, _hooks)
    _hooks.after[name] = after
    if before is not None:
        _hooks.before[name] = before
