import torch  # noqa: F401 (the virtual GPUs come with it, and choose Triton's interpreter)
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.autotune([triton.Config({"SIZE": 4}), triton.Config({"SIZE": 4}, num_warps=8)], key=[])
@triton.jit
def power_of_two(source, target, SIZE: tl.constexpr):  # noqa: N803
    tl.store(target + tl.arange(0, SIZE), libdevice.pow(2.0, tl.load(source + tl.arange(0, SIZE))))


@triton.jit
def square_and_add(source, target):
    places = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    matrix = tl.load(source + places)
    tl.store(target + places, tl.dot(matrix, matrix).to(tl.bfloat16) + matrix)
