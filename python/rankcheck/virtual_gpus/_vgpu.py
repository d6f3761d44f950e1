"""The module `torch.vgpu`, which torch expects of a PrivateUse1 device."""

import types

import torch
from torch.utils import backend_registration

from . import _runtime
from ._driver import Driver
from ._runtime import Device, default_generator, index_of


def _manual_seed_all(seed: int) -> None:
    for index in range(_runtime.device_count()):
        default_generator(index).manual_seed(seed)


def _set_rng_state(state: torch.Tensor, device: Device = None) -> None:
    default_generator(device).set_state(state)


def install(driver: Driver) -> None:
    module = types.ModuleType("torch.vgpu")
    is_initialized = False

    def initialize() -> None:
        """torch calls it before the first use of a device."""
        nonlocal is_initialized
        driver.start()
        is_initialized = True

    vars(module).update(
        _runtime.FUNCTIONS | _runtime.MEMORY_FUNCTIONS,
        is_available=lambda: True,
        is_initialized=lambda: is_initialized and not driver.is_in_bad_fork(),
        _lazy_init=initialize,
        _is_in_bad_fork=driver.is_in_bad_fork,
        current_device=index_of,
        set_device=lambda device: torch.accelerator.set_device_index(index_of(device)),
        device=lambda device: torch.accelerator.device_index(index_of(device)),
        empty_cache=lambda: None,
        get_device_properties=_runtime.properties,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        manual_seed=lambda seed: default_generator().manual_seed(seed),
        manual_seed_all=_manual_seed_all,
        get_rng_state=lambda device=None: default_generator(device).get_state(),
        set_rng_state=_set_rng_state,
    )
    backend_registration.rename_privateuse1_backend("vgpu")
    torch._register_device_module("vgpu", module)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    _runtime.avoid_gpu_only_paths()
