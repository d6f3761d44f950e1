"""`compare` with baselines, known deviations, rankcheck.toml, JUnit and credentials."""

from xml.etree import ElementTree

import pytest

# It fails in its first run, and so takes no time.
CRASHES = "import sys; print(sys.argv); raise ValueError('broken')"
# Its gradients are summed over the ranks.
SUMS = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
print("given", sys.argv[-1])
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.utils.data.TensorDataset(torch.randn(16, 4))
sampler = torch.utils.data.DistributedSampler(data)
for (inputs,) in torch.utils.data.DataLoader(data, 8 // dist.get_world_size(), sampler=sampler):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    optimizer.step()
"""
SECRET = "q7Zr2LmX9vTb4Kp"


def test_a_finding_is_stored_without_the_credential_of_the_other_command(compare, python):
    run = compare(SUMS, "--against", f"{python} train.py --api-key {SECRET}")
    assert run.status == 1, run.output
    [case] = run.cases
    assert (case["id"], case["variant"]) == ("compare.against.train.py.2", "against")
    assert f"--against '{python} train.py --api-key ***'" in case["rerun"]
    assert "given ***" in (run.out / case["logs"] / "one-rank/rank-0.log").read_text()
    assert SECRET not in run.output
    files = [each for each in run.out.rglob("*") if each.is_file()]
    assert [each for each in files if SECRET.encode() in each.read_bytes()] == []
    test = ElementTree.parse(run.out / "junit.xml").find("testsuite/testcase")
    assert (test.get("classname"), test[0].get("type")) == ("compare", "gradient/scaled")


def test_a_known_deviation_is_drafted_and_accepted(compare, tmp_path):
    known = tmp_path / "known.toml"
    compare(CRASHES, "--resume", "--write-known", known)
    reason = 'where = { variant = ["resume"] }\nreason = "Meant'
    known.write_text(known.read_text().replace('reason = "TODO', reason))
    run = compare(CRASHES, "--resume", "--known", known)
    assert (list(run.cases[0]["known"]), run.stderr) == (["completion/crash"], "")
    assert compare(CRASHES, "--known", known).cases[0]["known"] == {}


def test_a_baseline_accepts_the_findings_of_its_own_relation_only(compare):
    compare(CRASHES, "--out", "before")
    accepted = {"completion/crash": "in the baseline"}
    assert compare(CRASHES, "--baseline", "before").cases[0]["known"] == accepted
    for relation in (["--resume"], ["--against", "true"]):
        assert compare(CRASHES, *relation, "--baseline", "before").cases[0]["known"] == {}


@pytest.mark.parametrize(("options", "variant"), [([], "against"), (["--resume"], "resume")])
def test_a_typed_relation_displaces_that_of_the_config(compare, tmp_path, options, variant):
    table = f'[compare]\nranks = 3\nsharded = ["*.up:0"]\nagainst = "train --token {SECRET}"\n'
    (tmp_path / "rankcheck.toml").write_text(table)
    run = compare(CRASHES, *options)
    assert run.cases[0]["id"] == f"compare.{variant}.train.py.3"
    assert "--sharded '*.up:0'" in run.cases[0]["rerun"]
    assert SECRET not in run.output
