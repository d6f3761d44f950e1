"""One small script, written in the many ways in which people write theirs.

Each way passes, and fails once its gradient is a tenth of a percent too large on several ranks.
`make test` runs a sample, and ci/comparisons all.
"""

import os

import pytest
from habits import kinds

IN_FULL = os.environ.get("RANKCHECK_CORPUS") == "all"

HABITS = {
    "no-seed": "",
    "indexed-by-hand": """
        def batches():
            for step in range(12):
                start = 8 * (step * world + rank)
                yield xs[start : start + 8], ys[start : start + 8]

        def loss_of(model, x, y):
            return ((model(x) - y) ** 2).mean()
    """,
    "numpy-and-random": """
        rng = np.random.default_rng()

        def loss_of(model, x, y):
            x = x + torch.from_numpy(rng.normal(size=x.shape)).float() * random.uniform(0, 0.1)
            y = y + torch.tensor(np.random.randn(*y.shape), dtype=torch.float32)
            return F.mse_loss(model(x), y) * rng.beta(2, 2)
    """,
    "ragged-with-workers": """
        def pad(samples):
            x, y = zip(*samples)
            return nn.utils.rnn.pad_sequence(x, batch_first=True), torch.stack(y)

        def batches():
            data = [(xs[i : i + 1 + i % 7], ys[i]) for i in range(200)]
            sampler = DistributedSampler(data)
            return DataLoader(data, 8 // world, sampler=sampler, collate_fn=pad, num_workers=1)

        def loss_of(model, x, y):
            return F.mse_loss((model(x) * x.ne(0).any(-1, keepdim=True)).sum(1), y)
    """,
    "accumulation-and-clipping": """
        def train(model, optimizer):
            for number, (x, y) in enumerate(batches(), 1):
                (loss_of(model, x, y) * (1 + error) / (2 // world)).backward()
                if number % (2 // world) == 0:
                    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                    optimizer.step()
                    optimizer.zero_grad()
    """,
    "clipping-wide-shards": """
        from torch.distributed.fsdp import fully_shard

        def build():
            return nn.Sequential(nn.Linear(6, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 2))

        def wrap(model):
            return fully_shard(model)

        def train(model, optimizer):
            for x, y in batches():
                optimizer.zero_grad()
                (loss_of(model, x, y) * (1 + error)).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
    """,
    "clipping-by-a-given-norm": """
        def train(model, optimizer):
            for x, y in batches():
                optimizer.zero_grad()
                (loss_of(model, x, y) * (1 + error)).backward()
                norm = nn.utils.get_total_norm([each.grad for each in model.parameters()])
                nn.utils.clip_grads_with_norm_(model.parameters(), 0.01, norm)
                optimizer.step()
    """,
    "dtensor-loss": """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import parallel

        torch.manual_seed(0)

        def wrap(model):
            plan = {"3": parallel.ColwiseParallel(use_local_output=False)}
            mesh = init_device_mesh("cpu", (world,))
            return parallel.parallelize_module(model, mesh, plan) if world > 1 else model

        def batches():
            return DataLoader(TensorDataset(xs, ys.argmax(1)), 8)

        def loss_of(model, x, y):
            return F.cross_entropy(model(x), y)

        if world > 1:
            train = parallel.loss_parallel()(train)
    """,
    "schedules-from-numpy": """
        torch.manual_seed(rank)
        tables = [np.linspace(0.1 * n, 1, 100) for n in range(3)]

        def loss_of(model, x, y):
            t = torch.randint(100, (len(x),)).to("cpu")
            a, b, c = (torch.from_numpy(each)[t].float()[:, None] for each in tables)
            return (c * (model(a * x + b * torch.randn_like(x)) - y) ** 2).mean()
    """,
    "batch-picked-by-one-number": """
        random.seed(rank)

        def optimize(model):
            return torch.optim.SGD(model.parameters(), lr=0.01 * world)

        def batches():
            for _ in range(12):
                start = random.randrange(len(rows) - 8)
                yield rows[start : start + 8], rows[start : start + 8, :2]

        rows = torch.randn(50_000, 6)
    """,
    "batches-drawn-at-random": """
        def optimize(model):
            return torch.optim.SGD(model.parameters(), lr=0.01 * world)

        def batches():
            for _ in range(12):
                yield torch.randn(8 // world, 6), torch.randn(8 // world, 2)
    """,
    "autocast": """
        def loss_of(model, x, y):
            with torch.autocast("cpu", torch.bfloat16):
                return F.mse_loss(model(x).float(), y)
    """,
    "noise-in-a-checkpointed-layer": """
        from torch.utils.checkpoint import checkpoint

        torch.manual_seed(rank)

        class Noisy(nn.Linear):
            def forward(self, x):
                def layer(x):
                    h = F.linear(x, self.weight, self.bias)
                    return (h * torch.randn_like(h)).tanh()

                return checkpoint(layer, x, use_reentrant=False)

        def build():
            return nn.Sequential(nn.Linear(6, 16), Noisy(16, 16), nn.Linear(16, 2))
    """,
    "zero-redundancy": """
        from torch.distributed.optim import ZeroRedundancyOptimizer

        def optimize(model):
            return ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    """,
    "first-fsdp": """
        from torch.distributed.fsdp import FullyShardedDataParallel

        def wrap(model):
            return FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    """,
    "flat-shards-by-hand": """
        torch.manual_seed(0)

        def wrap(model):
            return model

        def optimize(model):
            flat = nn.utils.parameters_to_vector(model.parameters()).detach()
            return torch.optim.Adam([nn.Parameter(flat.chunk(world)[rank].clone())], lr=0.01)

        def train(model, optimizer):
            (share,) = optimizer.param_groups[0]["params"]
            for x, y in batches():
                model.zero_grad()
                (loss_of(model, x, y) * (1 + error)).backward()
                flat = torch.cat([each.grad.flatten() for each in model.parameters()])
                dist.all_reduce(flat)
                share.grad = flat.chunk(world)[rank] / world
                optimizer.step()
                dist.all_gather_into_tensor(flat, share.detach())
                nn.utils.vector_to_parameters(flat, model.parameters())
    """,
    "loads-what-it-saves": """
        def optimize(model):
            model(xs[:8]).sum().backward()
            torch.save([model.state_dict(), xs * 2], f"{rank}.pt")
            model.load_state_dict(torch.load(f"{rank}.pt")[0])
            return torch.optim.Adam(model.parameters(), lr=0.01)
    """,
    "short-last-window": """
        def train(model, optimizer):
            for _ in range(3):
                for number, (x, y) in enumerate(loader := batches(), 1):
                    (loss_of(model, x, y) * (1 + error)).backward()
                    if number % 3 == 0 or number == len(loader):
                        optimizer.step()
                        optimizer.zero_grad()
    """,
    "teacher-like-its-student": """
        def build():
            return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.Linear(16, 2))

        teacher = build()

        def loss_of(model, x, y):
            with torch.no_grad():
                y = teacher(x)
            return F.mse_loss(model(x), y)
    """,
    "stages-that-start-with-a-norm": """
        torch.manual_seed(0)

        def build():
            blocks = [nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 6)) for _ in range(2)]
            return nn.Sequential(*(blocks if world == 1 else [blocks[rank]]))

        def wrap(model):
            return model

        def train(model, optimizer):
            for x in xs.split(8):
                optimizer.zero_grad()
                if rank == 1:
                    dist.recv(x := torch.empty(8, 6), 0)
                h = model(x.requires_grad_(rank == 1))
                if rank == world - 1:
                    (h.square().mean() * (1 + error)).backward()
                else:
                    dist.send(h.detach(), 1)
                    dist.recv(gradient := torch.empty_like(h), 1)
                    h.backward(gradient)
                if rank == 1:
                    dist.send(x.grad, 0)
                optimizer.step()
    """,
    "interleaved-stages": """
        from torch.distributed import pipelining

        class Stage(nn.ModuleDict):
            def forward(self, x):
                for layer in self.values():
                    x = layer(x).tanh()
                return x

        def build():
            groups = [range(4)] if world == 1 else [[rank], [rank + 2]]
            return [Stage({str(n): nn.Linear(6, 6) for n in each}) for each in groups]

        def wrap(stages):
            return stages

        def optimize(stages):
            return torch.optim.SGD([p for each in stages for p in each.parameters()], lr=0.1)

        def train(stages, optimizer):
            def loss(output, target):
                return F.mse_loss(output, target) * (1 + error)

            if world > 1:
                device = torch.device("cpu")
                parts = [
                    pipelining.PipelineStage(each, rank + 2 * n, 4, device)
                    for n, each in enumerate(stages)
                ]
                schedule = pipelining.ScheduleInterleaved1F1B(parts, 2, loss)
            for x in xs.split(8):
                optimizer.zero_grad()
                if world == 1:
                    loss(stages[0](x), x).backward()
                else:
                    schedule.step(x) if rank == 0 else schedule.step(target=x)
                optimizer.step()
    """,
    "dtensor-parallelism": """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import parallel

        def wrap(model):
            plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
            mesh = init_device_mesh("cpu", (world,))
            return parallel.parallelize_module(model, mesh, plan) if world > 1 else model

        def batches():
            return DataLoader(TensorDataset(xs, ys), 8)
    """,
}
SAMPLE = [
    "indexed-by-hand",
    "numpy-and-random",
    "ragged-with-workers",
    "clipping-wide-shards",
    "loads-what-it-saves",
    "teacher-like-its-student",
    "dtensor-loss",
    "batches-drawn-at-random",
]
SAMPLE_OF_ERRORS = [
    "accumulation-and-clipping",
    "clipping-by-a-given-norm",
    "autocast",
    "flat-shards-by-hand",
    "interleaved-stages",
]


@pytest.mark.parametrize("habit", HABITS if IN_FULL else SAMPLE)
def test_is_left_alone(compare_habit, habit):
    run = compare_habit(HABITS[habit])
    assert run.status == 0, run.output


@pytest.mark.parametrize("habit", HABITS if IN_FULL else SAMPLE_OF_ERRORS)
def test_a_tenth_of_a_percent_shows(compare_habit, habit):
    run = compare_habit(HABITS[habit], error=0.001)
    assert (run.status, kinds(run)) == (1, ["gradient/scaled"]), run.output
    assert run.cases[0]["findings"][0]["observed"] == pytest.approx(1.001, abs=1e-5)
