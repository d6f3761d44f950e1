"""Takes out of a run what would make it differ from another for no fault of the script's."""

import os
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as functional
from torch import Tensor, nn

from rankcheck._probe.digests import stacks, trace
from rankcheck._probe.patching import after, when_imported, wrap
from rankcheck._probe.sketches import feeding, provenance, store
from rankcheck._probe.sketches.inputs import Inputs, line
from rankcheck._probe.sketches.loaders import Loaders

_LONGEST_FP32_NORM = 1024
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_PYTHON_COINS = ("random", "uniform", "randint", "randrange", "gauss", "betavariate", "choice")
_NUMPY_COINS = (
    "random",
    "rand",
    "randn",
    "uniform",
    "normal",
    "beta",
    "randint",
    "integers",
    "choice",
)


def seed(value: int) -> None:
    """For a script that sets no seed. Ranks differ, as fresh processes do."""
    if "RANK" not in os.environ:  # The script starts its own, which must not all get one seed.
        return
    value += 1000 * trace.variable("RANK", 0)
    torch.default_generator.manual_seed(value)
    random.seed(value)
    when_imported("numpy.random", lambda module: module.seed(value))


def compute_in_fp32(changes: set[str]) -> None:
    """Two sound runs in bf16 differ by more than many a bug does."""
    torch._dynamo.config.disable = True
    os.environ["TORCHDYNAMO_DISABLE"] = "1"

    @wrap(torch.autocast, "__enter__")
    def enter(original: Callable[..., Any], autocast: Any) -> Any:
        if getattr(autocast, "_enabled", False):
            changes.add("autocast")
            autocast._enabled = False
        return original(autocast)

    def keep_weights_in_fp32(policy: Any, *_: object, **__: object) -> None:
        for field in ("param_dtype", "reduce_dtype", "buffer_dtype", "output_dtype"):
            if getattr(policy, field, None) in (torch.float16, torch.bfloat16):
                changes.add("FSDP's mixed precision")
                object.__setattr__(policy, field, None)

    def watch_policies(fsdp: ModuleType) -> None:
        for policy in (fsdp.MixedPrecision, fsdp.MixedPrecisionPolicy):
            after(policy, "__init__", keep_weights_in_fp32)

    when_imported("torch.distributed.fsdp", watch_policies)


def take_norms_in_fp64() -> None:
    """On a CPU, torch sums a large gradient's squares with an error of 1e-4 or more. That changes
    with the sharding and not with a nudge, and clipping puts it on every gradient.
    """

    def is_long(tensor: Tensor) -> bool:
        is_gradient = tensor.dtype == torch.float32 and not tensor.requires_grad
        return is_gradient and tensor.numel() > _LONGEST_FP32_NORM

    @wrap(torch.linalg, "vector_norm")
    def norm(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if not args or not is_long(args[0]) or kwargs.get("dtype") or "out" in kwargs:
            return original(*args, **kwargs)
        return original(*args, **kwargs | {"dtype": torch.float64}).float()

    @wrap(torch, "_foreach_norm")
    def norms(original: Callable[..., Any], tensors: list[Tensor], *args: Any, **kw: Any) -> Any:
        if not any(map(is_long, tensors)) or len(args) > 1 or kw.get("dtype"):
            return original(tensors, *args, **kw)
        return tuple(torch.linalg.vector_norm(each, *args, **kw) for each in tensors)


def turn_tf32_off() -> None:
    """To be called once the script has had its say."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def turn_dropout_off(changes: set[str], states: list[int]) -> None:
    """`states` gets the generator's state at the first mask, to show whether ranks share it."""

    def skipped(tensor: Tensor, rate: float, *, training: bool = True) -> None:
        if training and rate > 0:
            changes.add("dropout")
            if not states:
                with provenance.unobserved():
                    generator = torch.cuda if tensor.is_cuda else torch
                    states.append(store.digest_of(generator.get_rng_state()))

    def dropout(
        _: object, input: Tensor, p: float = 0.5, training: bool = True, *__: object, **___: object
    ) -> Tensor:
        skipped(input, p, training=training)
        return input

    for name in _DROPOUTS:
        wrap(functional, name)(dropout)

    def without_rate(position: int) -> Callable[..., Any]:
        def attend(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            query = args[0] if args else kwargs["query"]
            if len(args) > position:
                skipped(query, args[position])
                return original(*args[:position], 0.0, *args[position + 1 :], **kwargs)
            skipped(query, kwargs.get("dropout_p", 0))
            return original(*args, **{**kwargs, "dropout_p": 0.0})

        return attend

    wrap(functional, "scaled_dot_product_attention")(without_rate(4))
    wrap(functional, "multi_head_attention_forward")(without_rate(10))

    def between_layers(layers: nn.RNNBase, *_: object, **__: object) -> None:
        if layers.dropout > 0:
            changes.add("dropout")
            layers.dropout = 0.0

    after(nn.RNNBase, "__init__", between_layers)


def freeze_batch_norm(changes: set[str]) -> None:
    """Plain BatchNorm depends on a rank's own batch by design. SyncBatchNorm goes with it, as
    scripts convert to that only on several ranks.
    """
    nn.SyncBatchNorm.forward = nn.modules.batchnorm._BatchNorm.forward  # type: ignore[method-assign]

    @wrap(functional, "batch_norm")
    def normalize(
        original: Callable[..., Tensor],
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if training:
            changes.add("BatchNorm's batch statistics")
            training = False
            if running_mean is None:
                running_mean, running_var = (input.new_full(input.shape[1:2], n) for n in (0, 1))
        return original(input, running_mean, running_var, weight, bias, training, momentum, eps)


def share_coins(inputs: Inputs, loaders: Loaders) -> None:
    """Single numbers from `random` or NumPy, such as mixup's weight. Arrays become tensors, and
    are seen when they meet the model.
    """

    def toss(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        value = original(*args, **kwargs)
        caller = sys._getframe(2)
        is_number = isinstance(value, int | float) or getattr(value, "shape", None) == ()
        is_theirs = stacks.is_users(caller) or "/timm/" in caller.f_code.co_filename
        if not is_number or not is_theirs or loaders.is_loading:
            return value
        limits = [each for each in args if isinstance(each, int | float)]
        return inputs.take(f"{feeding.COIN} {limits} at {line()}", value)[0]

    def watch_numpy(module: Any) -> None:
        generator = type("Generator", (module.Generator,), {})
        for owner in (module, generator):
            for name in _NUMPY_COINS:
                if hasattr(owner, name):
                    wrap(owner, name)(toss)
        wrap(module, "default_rng")(lambda make, seed=None: generator(make(seed).bit_generator))

    for owner in (random, random.Random):
        for name in _PYTHON_COINS:
            wrap(owner, name)(toss)
    when_imported("numpy", lambda numpy: watch_numpy(numpy.random))
