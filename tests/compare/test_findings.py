"""Single findings, and the cases with no verdict, on variations of one small script."""

import pytest
from habits import kinds

IN_BATCH_NEGATIVES = """
    def loss_of(model, x, y):
        return F.cross_entropy(model(x) @ y.T, torch.arange(len(y)))
"""

SHARDS_WITH_OWN_SEEDS = """
    torch.manual_seed(rank + 1 if world > 1 else 0)

    class Sum(torch.autograd.Function):
        forward = staticmethod(lambda _, x: (dist.all_reduce(x := x.clone()), x)[1])
        backward = staticmethod(lambda _, gradient: gradient)

    def build():
        up, down = nn.Linear(6, 16 // world), nn.Linear(16 // world, 2, bias=False)
        return nn.Sequential(up, nn.Tanh(), down)

    def wrap(model):
        return model

    def batches():
        return DataLoader(TensorDataset(xs, ys), 8)

    def loss_of(model, x, y):
        return F.mse_loss(Sum.apply(model(x)), y)
"""


def test_with_bf16_weights_the_smallest_error_that_would_show_is_stated(compare_habit):
    habit = """
        xs, ys = xs.bfloat16(), ys.bfloat16()

        def wrap(model):
            return DistributedDataParallel(model.bfloat16())
    """
    run = compare_habit(habit)
    assert run.status == 0, run.output
    assert "the smallest error that would have shown is about" in run.stdout


def test_accepting_in_batch_negatives_does_not_accept_a_wrong_scale(compare_habit):
    run = compare_habit(IN_BATCH_NEGATIVES)
    assert kinds(run) == ["gradient/depends-on-dealing"], run.output
    run = compare_habit(IN_BATCH_NEGATIVES, "--ignore=gradient/depends-on-dealing", error=1)
    assert kinds(run) == ["gradient/scaled"], run.output


@pytest.mark.parametrize(
    "noise",
    [
        "torch.from_numpy(0.1 * np.random.standard_normal(x.shape)).float()",
        "torch.tensor([[random.gauss(0, 1)] for _ in x])",
    ],
    ids=["numpy", "random"],
)
def test_equal_noise_is_found_whatever_draws_it(compare_habit, noise):
    habit = f"""
        np.random.seed(0)
        random.seed(0)

        def loss_of(model, x, y):
            return F.mse_loss(model(x + {noise}), y)
    """
    run = compare_habit(habit)
    assert (run.status, kinds(run)) == (1, ["data/same-noise"]), run.output


@pytest.mark.parametrize("is_shared", [True, False])
def test_batches_of_one_sample_are_dealt_anew_too(compare_habit, is_shared):
    habit = f"""
        def train(model, optimizer):
            data = TensorDataset(xs, ys)
            samples = iter(DataLoader(data, 1, sampler=DistributedSampler(data)))
            for window in zip(*[samples] * 4):
                count = sum(x.abs().sum() for x, _ in window)
                if {is_shared}:
                    dist.all_reduce(count, dist.ReduceOp.AVG)
                optimizer.zero_grad()
                for x, y in window:
                    (loss_of(model, x, y) / count).backward()
                optimizer.step()
    """
    run = compare_habit(habit)
    expected = (0, []) if is_shared else (1, ["gradient/depends-on-dealing"])
    assert (run.status, kinds(run)) == expected, run.output


NOISE_FOR_EVERY_RANK = """
    torch.manual_seed(0)

    def loss_of(model, x, y):
        noises = [torch.randn_like(x) for _ in range(world)]
        return F.mse_loss(model(x + noises[rank]), y)
"""
COMPUTED_BATCHES = """
    def batches():
        for step in range(12):
            x = (torch.arange(48) + 48 * (step * world + rank)).sin().view(8, 6)
            yield x, x[:, :2].tanh()
"""


@pytest.mark.parametrize("habit", [NOISE_FOR_EVERY_RANK, COMPUTED_BATCHES], ids=["noise", "arange"])
def test_inputs_that_cannot_be_replaced_have_no_verdict(compare_habit, habit):
    run = compare_habit(habit)
    assert (run.status, kinds(run)) == (125, []), run.output


def test_a_guessed_layout_fails_no_run_until_it_is_declared(compare_habit):
    run = compare_habit(SHARDS_WITH_OWN_SEEDS, error=1)
    assert run.status == 125, run.output
    assert "--sharded" in run.cases[0]["reason"]
    run = compare_habit(SHARDS_WITH_OWN_SEEDS, "--sharded=0.*:0", "--sharded=2.weight:1", error=1)
    assert kinds(run) == ["gradient/scaled"], run.output


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("0.5 * errors.sum() + 0.1 * errors.sqrt().sum()", []),
        ("(errors * y.ne(0)).mean(1).sum()", []),
        ("(errors / y.ne(0).sum()).sum()", ["gradient/scaled"]),
        ("(errors * torch.full_like(y, 1 / y.numel())).sum()", ["gradient/scaled"]),
    ],
    ids=["sum", "masked-sum", "divided", "weighted"],
)
def test_only_a_plain_sum_may_grow_with_the_ranks(compare_habit, loss, expected):
    habit = f"""
        def loss_of(model, x, y):
            errors = (model(x) - y) ** 2
            return {loss}

        def wrap(model):
            def add_up(_, bucket):
                work = dist.all_reduce(bucket.buffer(), async_op=True)
                return work.get_future().then(lambda done: done.value()[0])

            model = DistributedDataParallel(model)
            model.register_comm_hook(None, add_up)
            return model
    """
    run = compare_habit(habit)
    assert (run.status, kinds(run)) == (len(expected), expected), run.output


@pytest.mark.parametrize("gathers_ratios", [True, False])
def test_a_metric_that_is_gathered_is_dealt_anew_too(compare_habit, gathers_ratios):
    habit = f"""
        def train(model, optimizer, one_epoch=train):
            with torch.no_grad():
                scores = model.eval()(xs[rank::world]).exp()
                own = scores.sum(0)[:1] / scores.sum() if {gathers_ratios} else scores.mean()[None]
                parts = [torch.empty(1) for _ in range(world)]
                dist.all_gather(parts, own)
                print(torch.cat(parts).mean(), [each.sum() for each in parts])
            one_epoch(model.train(), optimizer)
    """
    run = compare_habit(habit)
    expected = ["metrics/depends-on-dealing"] if gathers_ratios else []
    assert (run.status, kinds(run)) == (len(expected), expected), run.output
