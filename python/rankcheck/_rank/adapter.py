"""Imports a trainer's file, and says what is wrong with it if that fails."""

import inspect
import platform
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from rankcheck import trainers
from rankcheck._probe.library import HarnessError
from rankcheck.trainer import Session, Supports

# Their versions go into results.json, if the trainer has imported them.
_FRAMEWORKS = ("lightning", "pytorch_lightning", "accelerate", "transformers")


@dataclass(frozen=True)
class Adapter:
    name: str
    train: Callable[[Session], object]
    supports: Supports

    def greeting(self, device_type: str) -> dict[str, Any]:
        """A `Greeting`, as in harness/launch/protocol.h."""
        supports = self.supports
        on_gpus = device_type != "cpu"
        lacks_device = f"the trainer does not support devices of type {device_type}"
        versions = {
            name: str(getattr(sys.modules[name], "__version__", "unknown"))
            for name in _FRAMEWORKS
            if name in sys.modules
        }
        return {
            "trainer": self.name,
            "strategies": list(supports.strategies),
            "precisions": [*supports.precisions, *(supports.gpu_precisions if on_gpus else ())],
            "features": [*supports.features, *(supports.gpu_features if on_gpus else ())],
            "supports": {
                field.name: list(getattr(supports, field.name))
                for field in fields(supports)
                if field.name != "device_types" or supports.device_types != field.default
            },
            "absent": None if device_type in supports.device_types else lacks_device,
            "facts": {"python": platform.python_version(), **versions},
        }


def load(trainer: str, *, built_in: bool) -> Adapter:
    """`trainer` is the name of a built-in trainer, or a file's absolute path."""
    if built_in:
        file = Path(trainers.__file__).with_name(f"{trainer.replace('-', '_')}_trainer.py")
    else:
        file = Path(trainer)
        sys.path.insert(0, str(file.resolve().parent))  # As `python FILE` does.
    module = _import(file)

    train = getattr(module, "train", None)
    if not callable(train) or not _takes_one_argument(train):
        raise HarnessError(f"{file} must define a function train(session)")
    supports = getattr(module, "SUPPORTS", Supports())
    if not isinstance(supports, Supports):
        raise HarnessError(f"{file}: SUPPORTS must be a rankcheck.trainer.Supports")
    for field in fields(supports):
        if isinstance(value := getattr(supports, field.name), str):
            raise HarnessError(f'{file}: SUPPORTS needs a list, as in {field.name}=["{value}"]')
    if "vgpu" in supports.device_types:
        raise HarnessError(f'{file}: the virtual GPUs are "cuda", so take "vgpu" out of SUPPORTS')
    return Adapter(trainer if built_in else file.stem, train, supports)


def refuse_started_cuda(adapter: Adapter) -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        raise HarnessError(
            f"Importing the trainer {adapter.name} started CUDA, so no rank that is forked from it "
            "could use a GPU. torch.cuda.is_available() and device_count() are safe at the top of "
            "the file; move every other CUDA call into train()."
        )


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _import(file: Path) -> ModuleType:
    """Under a name of its own, which no package has and by which pickle finds its classes."""
    module = sys.modules["rankcheck_trainer"] = ModuleType("rankcheck_trainer")
    module.__file__ = str(file)
    sys.argv = [str(file)]
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        below_here = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(type(error), error, below_here)
        if isinstance(error, ModuleNotFoundError) and error.name:
            raise HarnessError(
                f"The trainer needs {error.name}, which {sys.executable} cannot import. Install "
                "it there, put it on PYTHONPATH, or name another interpreter with --python."
            ) from None
        raise HarnessError(f"Importing {file} raised {type(error).__name__}.") from None
    return module
