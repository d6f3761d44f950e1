"""What every Python process under `exec` does before its script."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from rankcheck._exec.reports import give_up, report_unsupported
from rankcheck._probe.patching import when_imported

_REFUSAL = "the virtual GPUs do not support "


def _or_give_up(step: Callable[[], None]) -> None:
    try:
        step()
    except Exception as error:
        give_up(f"{sys.executable} cannot have virtual GPUs: {error}")


def _before_torch() -> None:
    from rankcheck import virtual_gpus

    virtual_gpus.preload()


def _after_torch() -> None:
    from rankcheck import virtual_gpus

    virtual_gpus.install()
    count = int(os.environ["_RANKCHECK_GPUS"])
    virtual_gpus.set_device_count(count)
    virtual_gpus.set_unsupported_handler(
        lambda text: report_unsupported(text.removeprefix(_REFUSAL))
    )
    from rankcheck._exec import stalls

    stalls.install()


def start() -> None:
    when_imported(
        "torch", lambda _: _or_give_up(_after_torch), prepare=lambda: _or_give_up(_before_torch)
    )
