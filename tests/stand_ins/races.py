"""Races between streams. With MENDED=1, each has the wait that it lacks.

A comment marks each race's two lines, and the later one names the kind. The first ten re-create
the mechanisms of real bugs.
"""

import io
import os
import time

import torch
import torch.distributed as dist
from forking import case, main
from kernels_in_triton import power_of_two
from torch.cuda import Event, Stream, current_stream, stream

MENDED = os.environ.get("MENDED") == "1"


def ones(*shape):
    """Every stream can use it."""
    return torch.ones(*shape).cuda()


@case(ranks=2)
def reduction_waits_for_the_wrong_stream():  # deepspeedai/DeepSpeed#7898
    weight, compute, reduce = ones(8).requires_grad_(), Stream(), Stream()
    with stream(compute):
        weight.square().sum().backward()  # earlier
    reduce.wait_stream(compute if MENDED else torch.cuda.default_stream())
    with stream(reduce):
        dist.all_reduce(weight.grad)  # missing-wait


@case(ranks=2)
def bucket_is_filled_on_two_streams():  # deepspeedai/DeepSpeed#8061
    bucket, first, last, reduce = ones(16), Stream(), Stream(), Stream()
    with stream(first):
        bucket[:8].fill_(2)  # earlier
    with stream(last):
        bucket[8:].fill_(3)
    for each in (first, last) if MENDED else (last,):
        reduce.wait_stream(each)
    with stream(reduce):
        dist.all_reduce(bucket)  # missing-wait


@case(ranks=2)
def double_buffer_does_not_alternate():  # deepspeedai/DeepSpeed#7805
    buffers, works = [ones(8), ones(8)], [None, None]
    for step in range(4):
        if works[step % 2]:
            works[step % 2].wait()
        buffer = buffers[step % 2 if MENDED else 0]
        buffer.fill_(step)  # not-awaited
        works[step % 2] = dist.all_reduce(buffer, async_op=True)  # earlier


@case()
def compute_waits_for_the_download():  # NVIDIA/Megatron-LM#3140
    weight, host, down, up = ones(8), torch.ones(8).pin_memory(), Stream(), Stream()
    with stream(down):
        host.copy_(weight, non_blocking=True)
    down.synchronize()
    with stream(up):
        weight.copy_(host, non_blocking=True)  # earlier
    (up if MENDED else down).record_event().wait()
    weight.sum()  # missing-wait


@case(ranks=2)
def hooks_run_on_the_stream_of_the_wrapping():  # NVIDIA/Megatron-LM#3670
    weight, main_grad, side = ones(8).requires_grad_(), ones(8), Stream()
    default = current_stream()

    def hook(*_):
        main_grad.add_(weight.grad)  # earlier

    with stream(default if MENDED else side):
        accumulator = weight.view_as(weight).grad_fn.next_functions[0][0]
    accumulator.register_hook(hook)

    def reduce(_):
        dist.all_reduce(main_grad)  # missing-wait

    start = ones(8).requires_grad_()
    start.register_hook(reduce)
    (start * 2 * weight).sum().backward()


@case()
def statistics_are_repacked_too_early():  # NVIDIA/TransformerEngine#1624
    scores, side = ones(4, 4), Stream()
    with stream(side):
        statistics = scores.logsumexp(1)  # earlier
    if MENDED:
        current_stream().wait_stream(side)
    statistics.flip(0)  # missing-wait


@case()
def gradient_is_freed_during_its_offload():  # pytorch/pytorch#180665
    host, scatter, reduce = torch.ones(256).pin_memory(), Stream(), Stream()
    with stream(scatter):
        gradient = torch.ones(256, device="cuda")
    reduce.wait_stream(scatter)
    with stream(reduce):
        host.copy_(gradient, non_blocking=True)  # earlier
    if MENDED:
        gradient.record_stream(reduce)
    del gradient
    with stream(scatter):
        torch.zeros(256, device="cuda")  # reused-too-early


@case()
def storage_is_shrunk_during_its_copy():  # meta-pytorch/torchrec#4218
    weight, host, side = ones(256), torch.ones(256).pin_memory(), Stream()
    with stream(side):
        host.copy_(weight, non_blocking=True)  # earlier
    if MENDED:
        current_stream().wait_stream(side)
    weight.untyped_storage().resize_(0)
    torch.zeros(256, device="cuda")  # reused-too-early


@case(ranks=2)
def collective_is_awaited_on_a_side_stream():  # pytorch/pytorch#188655
    tensor, side = ones(256), Stream()
    with stream(side):
        dist.all_reduce(tensor)  # earlier
    if MENDED:
        tensor.record_stream(side)
    del tensor
    torch.zeros(256, device="cuda")  # reused-too-early


@case(ranks=2)
def output_is_changed_before_it_is_sent():  # NVIDIA/Megatron-LM#4047
    output = ones(256)
    if dist.get_rank() == 1:
        dist.recv(output, 0)
        return
    work = dist.isend(output, 1)  # earlier
    if MENDED:
        work.wait()
    output.zero_()  # not-awaited


@case(ranks=2)
def a_race_spoils_no_numbers():
    dist.all_reduce(ones(8))
    time.sleep(dist.get_rank())
    tensor, result, side = ones(8), ones(8), Stream()
    with stream(side):
        dist.all_reduce(tensor)
        result.add_(tensor)  # earlier
    if MENDED:
        current_stream().wait_stream(side)
    assert result.sum().item() == 24  # missing-wait


@case()
def download_is_read_at_once():
    host = ones(8).to("cpu", non_blocking=True)  # earlier
    if MENDED:
        current_stream().synchronize()
    host.tolist()  # pinned-too-early


@case()
def download_is_saved_at_once():
    host = ones(8).to("cpu", non_blocking=True)  # earlier
    if MENDED:
        current_stream().synchronize()
    torch.save(host, io.BytesIO())  # pinned-too-early


@case(ranks=2)
def download_is_reduced_by_gloo_at_once():
    group = dist.new_group(backend="gloo")
    host = ones(8).to("cpu", non_blocking=True)  # earlier
    if MENDED:
        current_stream().synchronize()
    dist.all_reduce(host, group=group)  # pinned-too-early


@case()
def running_statistics_are_copied_during_a_pass():
    norm, batch, side = torch.nn.BatchNorm1d(8).cuda(), ones(4, 8), Stream()
    norm(batch)  # earlier
    if MENDED:
        side.wait_stream(current_stream())
    with stream(side):
        norm.running_mean.clone()  # missing-wait


@case()
def upload_is_overwritten():
    host = torch.ones(16).pin_memory()
    host[:8].cuda(non_blocking=True)  # earlier
    host[8:].zero_()
    if MENDED:
        current_stream().record_event().synchronize()
    host[:8].zero_()  # pinned-too-early


@case()
def columns_interleave():
    matrix, side = ones(64, 8), Stream()
    with stream(side):
        matrix[:, :4].add_(1)  # earlier
    matrix[:, 4 if MENDED else 3 :].add_(1)  # missing-wait


@case()
def allocators_polls_hide_nothing():
    tensor, other, side = ones(8), ones(8), Stream()
    with stream(side):
        tensor.add_(other)  # earlier
    other.record_stream(side)
    del other
    for _ in range(1000):
        torch.empty(8, device="cuda")
    if MENDED:
        side.synchronize()
    tensor.sum()  # missing-wait


@case()
def polls_that_the_program_ignores_are_no_wait():
    tensor, side, done = ones(8), Stream(), Event()
    with stream(side):
        tensor.add_(1)  # earlier
        done.record()
    time.sleep(0.6)
    for _ in range(300):
        done.query()
    while MENDED and not done.query():
        time.sleep(0.01)
    tensor.sum()  # missing-wait


@case(ranks=2)
def watchdogs_polls_hide_nothing():
    tensor = ones(8)
    work = dist.all_reduce(tensor, async_op=True)  # earlier
    time.sleep(1.5)
    if MENDED:
        work.wait()
    tensor.sum()  # not-awaited


@case(ranks=2)
def a_long_wait_on_one_stream_orders_no_other():
    """The classic watchdog polls over 100 times meanwhile, and `nccl2` polls within `wait`."""
    tensor, side = ones(8), Stream()
    work = dist.all_reduce(tensor, async_op=True)  # earlier
    time.sleep(0 if MENDED else 11)
    with stream(current_stream() if MENDED else side):
        work.wait()
    tensor.sum()  # not-awaited


@case()
def pinned_allocators_polls_hide_nothing():
    tensor, side = ones(8), Stream()
    with stream(side):
        tensor.add_(1)  # earlier
        tensor.to("cpu", non_blocking=True)
    time.sleep(1)
    torch.empty(8, pin_memory=True)
    if MENDED:
        side.synchronize()
    tensor.sum()  # missing-wait


@case()
def triton_kernel_is_not_awaited():
    source, target, side = ones(4), ones(4), Stream()
    with stream(side):
        power_of_two[(1,)](source, target)  # earlier
    source.sum()
    if MENDED:
        current_stream().wait_stream(side)
    target.sum()  # missing-wait


@case()
def item_waits_only_for_its_own_stream():
    tensor, flag, side = ones(8), ones(1), Stream()
    with stream(side):
        tensor.add_(1)  # earlier
    with stream(side if MENDED else current_stream()):
        flag.item()
    tensor.sum()  # missing-wait


main()
