"""Cases for two ranks, each on its own virtual GPU."""

import contextlib
import copy
import os
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812
from case_tools import KIND, assert_close, assert_equal, batch, gpu, mlp, train
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.nn.parallel import DistributedDataParallel

from rankcheck import virtual_gpus


def in_group(name):
    def run(rank, folder):
        if "without_set_device" not in name:
            torch.get_device_module().set_device(rank)
        if "where_they_are_told" in name:  # First, as a later group may be a split of this one.
            virtual_gpus.set_address("127.0.0.5")
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if "with_gloo" in name else virtual_gpus.backend_name(),
            device_id=gpu(rank) if "bound_group" in name else None,
            store=dist.FileStore(str(folder / "store")),
            rank=rank,
            world_size=2,
            timeout=timedelta(seconds=60),
        )
        globals()[name](rank)
        dist.barrier()
        dist.destroy_process_group()

    return run


def listening_addresses():
    addresses = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, 0) as found:
            is_local = found.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_UNIX
            if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) and not is_local:
                addresses.add(found.getsockname()[0])
    return addresses


def case_collectives(rank):
    own = torch.full((2,), rank + 1.0, device=KIND)
    mean = own.clone()
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    assert mean.tolist() == [1.5, 1.5]
    theirs = torch.empty_like(own)
    transfers = [dist.P2POp(dist.isend, own, 1 - rank), dist.P2POp(dist.irecv, theirs, 1 - rank)]
    for work in dist.batch_isend_irecv(transfers):
        work.wait()
    assert theirs.tolist() == [2 - rank] * 2
    objects = [None, None]
    dist.all_gather_object(objects, own)
    assert [tensor.device for tensor in objects] == [gpu(0), gpu(1)]
    with pytest.raises(RuntimeError, match="device type cpu"):
        dist.all_reduce(own.cpu())
    with pytest.raises(ValueError, match="contiguous"):
        dist.all_reduce(own.repeat(2)[::2])


def case_new_groups(rank):
    for members, expected in (([0, 1], 3), ([1], 2)):
        group = dist.new_group(members)
        if rank in members:
            total = torch.tensor(rank + 1, device=KIND)
            dist.all_reduce(total, group=group)
            assert total.item() == expected


def restart(rank, **options):
    store = dist.PrefixStore("next", dist.distributed_c10d._get_default_store())
    dist.barrier()
    dist.destroy_process_group()
    options = {"backend": virtual_gpus.backend_name()} | options
    dist.init_process_group(store=store, rank=rank, world_size=2, **options)


def case_one_device_for_both_ranks(rank):
    if dist.group.WORLD.bound_device_id is None:
        with pytest.raises(dist.DistBackendError, match="Duplicate GPU detected"):
            dist.all_reduce(torch.ones(1, device=gpu(0)), group=dist.new_group())
    else:  # Since torch 2.15, every group is bound.
        assert dist.group.WORLD.bound_device_id == gpu(rank)
    store = dist.distributed_c10d._get_default_store()
    with pytest.raises(RuntimeError, match="Duplicate GPU detected"):
        restart(rank, device_id=gpu(0))
    store = dist.PrefixStore("last", store)
    dist.init_process_group(virtual_gpus.backend_name(), store=store, rank=rank, world_size=2)


def case_bound_group_refuses_other_devices(rank):
    for group in (dist.group.WORLD, dist.new_group()):
        with pytest.raises(RuntimeError, match=r"constrained to|Expected tensor on|not on device"):
            group.allreduce([torch.ones(1, device=gpu(rank + 2))])
    dist.new_group([1])  # Rank 0 is outside it.


def case_bound_group_splits_for_a_mesh(rank):
    mesh = init_device_mesh(KIND, (2, 1), mesh_dim_names=("dp", "tp"))
    assert dist.get_process_group_ranks(mesh.get_group("tp")) == [rank]
    for name, expected in (("dp", 3), ("tp", rank + 1)):
        total = torch.tensor(rank + 1, device=KIND)
        dist.all_reduce(total, group=mesh.get_group(name))
        assert total.item() == expected


def case_bound_group_with_gloo_splits_for_a_mesh(rank):
    case_bound_group_splits_for_a_mesh(rank)


def case_mesh_without_set_device(rank):
    os.environ["LOCAL_RANK"] = str(rank)
    torch.manual_seed(0)
    init_device_mesh(KIND, (2,))
    assert torch.ones(1, device=KIND).device == gpu(rank)


def case_mesh_after_a_tensor_without_set_device(rank):
    os.environ["LOCAL_RANK"] = str(rank)
    torch.ones(1, device=KIND)
    init_device_mesh(KIND, (2,))
    assert torch.ones(1, device=KIND).device == gpu(0)


def case_random_shards_differ_and_replicas_agree(_rank):
    mesh = init_device_mesh(KIND, (2,))
    torch.manual_seed(0)
    fills = (
        nn.init.normal_,
        nn.init.kaiming_uniform_,
        lambda x: nn.init.trunc_normal_(x, generator=torch.Generator(KIND).manual_seed(1)),
        torch.rand_like,
        lambda x: F.dropout(x.fill_(1)),
    )
    for placement in (Shard(0), Replicate()):
        seen = []
        for fill in (*fills, nn.init.normal_):
            whole = dist.tensor.empty(8, 32, device_mesh=mesh, placements=[placement])
            own = fill(whole).to_local()
            parts = [torch.empty_like(own), torch.empty_like(own)]
            dist.all_gather(parts, own)
            assert torch.equal(*parts) == placement.is_replicate()
            assert not any(torch.equal(part, earlier) for part in parts for earlier in seen)
            seen += parts


def case_transfers_that_nobody_awaits_end_before_the_group_does(rank):
    group, number = dist.new_group(), torch.full((1 << 20,), rank, device=KIND)
    (dist.isend if rank == 0 else dist.irecv)(number, 1 - rank, group)
    dist.destroy_process_group(group)
    assert number[-1].item() == 0


def case_pipeline_schedules(rank):
    x, y = batch(0)
    whole = mlp()
    F.cross_entropy(whole(x), y).backward()
    for schedule in (pipelining.ScheduleGPipe, pipelining.Schedule1F1B):
        part = mlp()[2 * rank : 2 * rank + 2].to(KIND)
        stage = pipelining.PipelineStage(part, rank, 2, gpu(rank))
        inputs = (x.to(KIND),) if rank == 0 else ()
        schedule(stage, 4, F.cross_entropy).step(*inputs, target=y.to(KIND))
        expected = whole[2 * rank : 2 * rank + 2].parameters()
        assert_close([each.grad for each in part.parameters()], [each.grad for each in expected])
    for schedule in (pipelining.ScheduleInterleaved1F1B, pipelining.ScheduleInterleavedZeroBubble):
        layers = {index: mlp()[index].to(KIND) for index in (rank, rank + 2)}
        stages = [pipelining.PipelineStage(layers[i], i, 4, gpu(rank)) for i in layers]
        inputs = (x.to(KIND),) if rank == 0 else ()
        schedule(stages, 4, F.cross_entropy).step(*inputs, target=y.to(KIND))
        assert_close(layers[rank].weight.grad, whole[rank].weight.grad)


def case_groups_listen_on_loopback(_rank):
    dist.new_group(backend="gloo")
    assert listening_addresses() == {"127.0.0.1"}


def case_groups_listen_where_they_are_told(_rank):
    dist.barrier()
    dist.barrier(dist.new_group())
    assert listening_addresses() == {"127.0.0.5"}


def case_ddp(rank):
    expected = train(mlp(), "cpu", [0, 1])
    for option in ("find_unused_parameters", "static_graph", "gradient_as_bucket_view", None):
        model = DistributedDataParallel(
            mlp().to(KIND), [rank], **({option: True} if option else {})
        )
        assert_equal(train(model, KIND, [rank]), expected)
    model = DistributedDataParallel(mlp().to(KIND), [rank])
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    assert_equal(train(model, KIND, [rank]), expected)


def case_fsdp2(rank):
    model = mlp()
    for part in (model[0], model[3], model):
        fully_shard(part)
    shards = train(model, KIND, [rank])
    assert (shards[0].to_local().shape, shards[0].device) == ((8, 8), gpu(rank))
    assert_close([shard.full_tensor() for shard in shards], train(mlp(), "cpu", [0, 1]))


def case_sync_batch_norm(rank):
    torch.manual_seed(0)
    x, grad = torch.randn(2, 5, 3, 4, dtype=torch.float64)
    own = slice(0, 2) if rank == 0 else slice(2, 5)
    for affine in (True, False):
        whole = nn.BatchNorm1d(3, affine=affine).double()
        for parameter in whole.parameters():
            nn.init.normal_(parameter)
        part = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(KIND)
        all_inputs, own_inputs = x.clone().requires_grad_(), x[own].to(KIND).requires_grad_()
        expected, actual = whole(all_inputs), part(own_inputs)
        expected.backward(grad)
        actual.backward(grad[own].to(KIND))
        assert_close([actual, own_inputs.grad], [expected[own], all_inputs.grad[own]])
        assert_close(part.state_dict(), whole.state_dict())
        for ours, theirs in zip(part.parameters(), whole.parameters(), strict=True):
            dist.all_reduce(ours.grad)
            assert_close(ours.grad, theirs.grad)


def case_ddp_over_gloo(rank):
    gloo = dist.new_group(backend="gloo")
    model = DistributedDataParallel(mlp().cuda(0), [0], process_group=gloo)  # Gloo lets them share.
    assert_equal(train(model, "cuda:0", [rank]), train(mlp(), "cpu", [0, 1]))
    both = torch.empty(2, device="cuda:0")
    dist.all_gather(list(both.split(1)), torch.full_like(both[:1], rank), group=gloo)
    assert both.tolist() == [0, 1]


def case_default_backends_and_bound_device(rank):
    for backend in ("cpu:gloo,cuda:nccl", None):
        restart(rank, backend=backend, device_id=gpu(rank))
        for device in ("cuda", "cpu") if backend else ("cuda",):
            total = torch.ones(1, device=device)
            dist.all_reduce(total)
            assert total.item() == 2
    dist.barrier(dist.new_group(pg_options=dist.ProcessGroupNCCL.Options()))
