"""Programs that hang on NCCL."""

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


main()
