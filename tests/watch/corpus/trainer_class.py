import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler


class Trainer:
    def __init__(self, model, loader):
        self.model = DDP(model)
        self.loader = loader
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-2)

    def _run_batch(self, source, targets):
        self.optimizer.zero_grad()
        loss = F.smooth_l1_loss(self.model(source), targets)
        loss.backward()
        self.optimizer.step()

    def _save_snapshot(self, epoch):
        torch.save({"model": self.model.module.state_dict(), "epoch": epoch}, "snapshot.pt")

    def train(self, max_epochs):
        for epoch in range(max_epochs):
            self.loader.sampler.set_epoch(epoch)
            for source, targets in self.loader:
                self._run_batch(source, targets)
            if dist.get_rank() == 0:
                self._save_snapshot(epoch)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    dataset = TensorDataset(torch.rand(96, 20), torch.rand(96, 1))
    loader = DataLoader(dataset, batch_size=12, sampler=DistributedSampler(dataset))
    Trainer(torch.nn.Linear(20, 1), loader).train(max_epochs=3)
    dist.destroy_process_group()
