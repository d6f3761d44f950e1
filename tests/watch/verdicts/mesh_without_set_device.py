# ranks 2, exit 0: init_device_mesh selects the GPU of each rank, if CUDA has yet to start.
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

mesh = init_device_mesh("cuda", (2,))
torch.manual_seed(mesh.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 4).cuda(), process_group=mesh.get_group())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(3):
    x = torch.randn(8, 16, device="cuda")
    loss = nn.functional.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.destroy_process_group()
