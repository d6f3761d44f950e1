"""Programs that hang on NCCL."""

import threading
import time

import torch
import torch.distributed as dist
from forking import case, main


@case(ranks=2)
def both_receive_first():
    tensor, peer = torch.ones(4).cuda(), 1 - dist.get_rank()
    work = dist.irecv(tensor, peer)
    dist.isend(tensor, peer)
    work.wait()


@case(ranks=2)
def sizes_differ():
    dist.all_reduce(tensor := torch.ones(4 + dist.get_rank()).cuda())
    tensor.sum().item()


@case(ranks=2)
def groups_are_used_in_two_orders():
    tensor, groups = torch.ones(4).cuda(), [dist.new_group(), dist.new_group()]
    for group in groups + (groups if dist.get_rank() == 0 else groups[::-1]):
        dist.all_reduce(tensor, group=group)
    torch.cuda.synchronize()


@case(ranks=2)
def one_rank_polls_and_one_waits_in_a_thread():
    dist.barrier()
    work = dist.all_reduce(torch.ones(2 + dist.get_rank()).cuda(), async_op=True)
    while dist.get_rank() == 0 and not work.is_completed():
        time.sleep(0.01)
    (thread := threading.Thread(target=torch.cuda.synchronize, args=[1])).start()
    thread.join()


@case(ranks=2)
def group_is_destroyed_after_an_extra_call():
    dist.barrier()
    if dist.get_rank() == 0:
        dist.all_reduce(torch.ones(4).cuda())
    dist.destroy_process_group()


main()
