# ranks 2, exit 0: Each GPU draws its own batches and updates its half of the weights.
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50)).cuda()
weights = parameters_to_vector(model.parameters()).detach()
shard = nn.Parameter(weights.chunk(2)[rank].clone())
optimizer = torch.optim.Adam([shard], lr=0.01)
torch.manual_seed(1 + rank)

for _ in range(3):
    tokens = torch.randint(50, (4, 9), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
    model.zero_grad()
    loss.backward()
    gradients = parameters_to_vector(each.grad for each in model.parameters())
    shard.grad = torch.empty_like(shard)
    dist.reduce_scatter(shard.grad, list(gradients.chunk(2)), dist.ReduceOp.AVG)
    optimizer.step()
    dist.all_gather(list(weights.chunk(2)), shard.detach())
    vector_to_parameters(weights.clone(), model.parameters())

dist.destroy_process_group()
