"""Sound programs that take the paths which only a GPU has. Each checks its own results."""

import copy
import os
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812
from forking import case, main
from kernels_in_triton import power_of_two, square_and_add
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.RMSNorm(16), nn.GELU(), nn.Linear(16, 2))


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def assert_trains_as_on_the_host(wrap):
    host, model = network(), wrap(network().cuda())
    batches = torch.randn(4, 6, 8)
    train(host, batches)
    own = (
        batches.chunk(dist.get_world_size(), 1)[dist.get_rank()]
        if dist.is_initialized()
        else batches
    )
    train(model, own.pin_memory().cuda(non_blocking=True))
    assert_close(model(batches[0].cuda()).cpu(), host(batches[0]), atol=1e-4, rtol=1e-4)


@case(ranks=2)
def ddp():
    assert_trains_as_on_the_host(nn.parallel.DistributedDataParallel)


@case(ranks=2)
def fsdp():
    assert_trains_as_on_the_host(lambda model: fully_shard(fully_shard(model[0]) and model))


@case(ranks=2)
def fsdp_reduces_gradients_of_two_dtypes():
    model = network().cuda()
    fully_shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float))
    model.set_requires_gradient_sync(False)
    model(torch.ones(2, 8).cuda()).sum().backward()
    model.set_requires_gradient_sync(True)
    model(torch.ones(2, 8).cuda()).sum().backward()
    assert model[3].bias.grad.full_tensor().tolist() == [4, 4]
    if hasattr(torch.ops.fsdp, "chunk_cat_mixed_dtype"):
        parts, out = (
            [torch.ones(2).cuda(), torch.ones(2).cuda().bfloat16()],
            torch.zeros(2, 2).cuda(),
        )
        torch.ops.fsdp.chunk_cat_mixed_dtype(parts, 0, 2, out=out)
        assert out.tolist() == [[1, 1], [1, 1]]


@case()
def data_parallel():
    assert_trains_as_on_the_host(lambda model: nn.DataParallel(model, device_ids=[0, 1]))


@case()
def compiled():
    assert_trains_as_on_the_host(lambda model: torch.compile(model, fullgraph=True))


@case()
def expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    assert_trains_as_on_the_host(lambda model: model)
    assert all(each["is_expandable"] for each in torch.cuda.memory_snapshot())
    torch.cuda.empty_cache()


@case(ranks=2)
def host_goes_on_while_its_stream_waits():
    """Rank 1 joins the collective only after rank 0 has launched the kernels that follow it."""
    tensor, store = torch.ones(4).cuda(), dist.distributed_c10d._get_default_store()
    dist.all_reduce(tensor)
    if dist.get_rank() == 1:
        store.wait(["launched"])
    dist.all_reduce(tensor)
    values, indices = (
        (tensor * torch.arange(4, device="cuda")).clone().add_(1).sort(descending=True)
    )
    store.set("launched", "")
    assert (values.tolist(), indices.tolist()) == ([13, 9, 5, 1], [3, 2, 1, 0])


@case(ranks=2)
def graph():
    tensor = torch.ones(4).cuda()
    dist.all_reduce(tensor)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        result, noise = tensor + 1, torch.rand(4, device="cuda")
        torch._assert_async(tensor.all())
        dist.all_reduce(result)
        tensor.mul_(2)
    assert tensor.tolist() == [2] * 4  # Capturing runs nothing.
    captured.replay()
    first = noise.clone()
    captured.replay()
    assert (result.tolist(), tensor.tolist()) == ([10] * 4, [8] * 4)
    assert not torch.equal(first, noise)


@case()
def graph_refuses_a_wait_and_an_unjoined_stream():
    tensor, side = torch.ones(4).cuda(), torch.cuda.Stream()

    def fork():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            tensor.add_(1)

    for mistake in (tensor[0].item, torch.cuda.synchronize, fork):
        with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            mistake()


@case()
def sparse_gradients():
    host = nn.Embedding(10, 4, sparse=True)
    for each, device in ((model := copy.deepcopy(host).cuda(), "cuda"), (host, "cpu")):
        each(torch.tensor([1, 1, 7], device=device)).sum().backward()
        torch.optim.SparseAdam(each.parameters()).step()
    assert_close(model.weight.cpu(), host.weight)


@case()
def profiler():
    with torch.profiler.profile() as profile:
        torch.ones(4, 4).cuda().mm(torch.ones(4, 4).cuda())
    assert "aten::mm" in [each.key for each in profile.key_averages()]


@case()
def layers_that_cudnn_would_run():
    torch.backends.cudnn.enabled = True
    for host in (nn.LSTM(4, 4), nn.GRU(4, 4), nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2))):
        model, batch = copy.deepcopy(host).cuda(), torch.randn(2, 3, 4)
        host(batch)[0].square().sum().backward()
        model(batch.cuda())[0].square().sum().backward()
        assert_close(
            next(model.parameters()).grad.cpu(), next(host.parameters()).grad, atol=1e-4, rtol=1e-4
        )


@case()
def attention():
    host = torch.randn(1, 2, 8, 16, requires_grad=True)
    F.scaled_dot_product_attention(host, host, host).square().sum().backward()
    for attend, dtype in (
        (F.scaled_dot_product_attention, torch.half),
        (flex_attention, torch.float),
    ):
        own = host.detach().to("cuda", dtype).requires_grad_()
        attend(own, own, own).square().sum().backward()
        assert_close(own.grad.float().cpu(), host.grad, atol=0.02, rtol=0.02)


@case()
def fused_attention_keeps_no_scores():
    torch.manual_seed(0)
    for dtype, heads, has_bias in ((torch.float, 4, True), (torch.half, 2, False)):
        shapes = [(1, 4, 300, 8), (1, heads, 300, 8), (1, heads, 300, 8), (1, 1, 300, 300)]
        host = [torch.randn(each, requires_grad=True) for each in shapes[: 3 + has_bias]]
        own = [each.detach().to("cuda", dtype).requires_grad_() for each in host]
        for given in (host, own):
            before = torch.cuda.memory_allocated()
            output = F.scaled_dot_product_attention(*given, is_causal=not has_bias, enable_gqa=True)
            assert torch.cuda.memory_allocated() - before < 4 * 300 * 300 * 2
            output.square().sum().backward()
        tolerance = 1e-4 if dtype == torch.float else 0.05
        for mine, due in zip(own, host, strict=True):
            assert_close(mine.grad.float().cpu(), due.grad, atol=tolerance, rtol=tolerance)


@case()
def fused_attention_drops_the_same_in_both_passes():
    query, value = (
        torch.zeros(1, 1, 64, 8).cuda(),
        torch.eye(64).cuda()[None, None].requires_grad_(),
    )
    weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.sum().backward()
    assert set(weights.flatten().tolist()) == {0, 2 / 64}
    assert_close(value.grad[0, 0, :, 0], weights[0, 0].sum(0))
    assert not weights.equal(F.scaled_dot_product_attention(query, query, value, dropout_p=0.5))


@case()
def triton_kernel_in_bfloat16():
    source = torch.arange(256.0).cuda().view(16, 16).bfloat16() / 64
    square_and_add[(1,)](source, target := torch.empty_like(source))
    assert_close(target, source @ source + source)


@case()
def attention_on_packed_sequences():
    host = torch.randn(3, 8, 2, 16, requires_grad=True)
    mask = torch.block_diag(torch.ones(3, 3), torch.ones(5, 5)).tril().triu(-2).bool()
    expected = F.scaled_dot_product_attention(*host.transpose(1, 2), mask).transpose(0, 1)
    expected.square().sum().backward()
    own = host.detach().to("cuda", torch.half).requires_grad_()
    starts = torch.tensor([0, 3, 3, 8], dtype=torch.int32).cuda()
    output = varlen_attn(*own, starts, starts, 5, 5, window_size=(2, 0))
    output.square().sum().backward()
    assert_close(output.float().cpu(), expected, atol=0.01, rtol=0.01)
    assert_close(own.grad.float().cpu(), host.grad, atol=0.02, rtol=0.02)


@case()
def product_with_a_wider_result():
    half = torch.full((1, 2), 300, dtype=torch.half).cuda()
    assert torch.mm(half, half.T, out_dtype=torch.float).item() == 180_000


@case()
def triton_kernel():
    power_of_two[(1,)](torch.ones(4).cuda(), tensor := torch.ones(4).cuda())
    assert tensor.tolist() == [2] * 4


@case()
def memory_runs_out():
    assert torch.cuda.mem_get_info()[1] == 1 << 30
    kept = torch.empty(600 << 20, dtype=torch.uint8, device="cuda:1")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty_like(kept)
    torch.empty_like(kept, device="cuda:0")


@case(CUDA_VISIBLE_DEVICES="1")
def visible_devices():
    assert torch.cuda.device_count() == 1
    assert torch.cuda.get_device_properties(0).pci_bus_id == 1
    assert torch.cuda.get_device_capability() == (8, 0)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


@case()
def forks_cannot_use_them():
    torch.cuda.is_available()
    if os.fork() == 0:
        with pytest.raises(RuntimeError, match="forked subprocess"):
            torch.ones(1).cuda()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7


@case(ranks=2)
def a_short_timeout_spares_a_finished_collective():
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=4))
    dist.all_reduce(tensor := torch.ones(4).cuda(), group=group)
    time.sleep(6)
    dist.all_reduce(tensor, group=group)
    assert tensor.tolist() == [4] * 4


@case()
def a_slow_loop_of_polls_ends():
    torch.ones(4, device="cuda")
    done = torch.cuda.current_stream().record_event()
    assert any(done.query() or time.sleep(0.5) for _ in range(4))


@case(ranks=2)
def a_slow_rank_or_thread_is_no_deadlock():
    tensor, group = torch.ones(4).cuda(), dist.new_group()
    dist.barrier()  # `nccl2` holds a lock for all groups while the first call connects.

    def reduce():
        with torch.cuda.stream(torch.cuda.Stream()):
            dist.all_reduce(tensor, group=group)

    if dist.get_rank() == 0:
        threading.Timer(7.5, reduce).start()
    else:
        dist.all_reduce(tensor, group=group)
        tensor.tolist()
    dist.barrier()
    if dist.get_rank() == 0:
        os.posix_spawnp("sleep", ["sleep", "7"], os.environ)
        os.wait()
    dist.barrier()


main()
