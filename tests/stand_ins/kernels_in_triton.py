import torch  # noqa: F401 (the virtual GPUs come with it, and choose Triton's interpreter)
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.autotune([triton.Config({"SIZE": 4}), triton.Config({"SIZE": 4}, num_warps=8)], key=[])
@triton.jit
def power_of_two(source, target, SIZE: tl.constexpr):  # noqa: N803
    tl.store(target + tl.arange(0, SIZE), libdevice.pow(2.0, tl.load(source + tl.arange(0, SIZE))))
