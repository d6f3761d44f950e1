"""What several runs come to together, and what has changed between two."""

import shutil

import pytest
from made_up import case, finding, shard, write_results

pytestmark = pytest.mark.browser

A, B = case("a"), case("b")
SKIP = case("b", "skip")


@pytest.mark.parametrize(
    ("runs", "lines"),
    [
        ([([A, case("b", "known")], {})], ["Passed: 1 known, 1 passed"]),
        ([([A, case("b", "error")], {})], ["No full verdict: 1 in error, 1 passed"]),
        ([([], {})], ["No full verdict: no cases", "incomplete: no case was judged"]),
        (
            [([A], {"complete": False})],
            ["No full verdict: 1 passed", "incomplete: the run did not finish"],
        ),
        (
            [([case("a", "fail")], {}), ([B], {"shortfalls": ["nccl never ran"]})],
            ["Failed: 1 failed, 1 passed", "incomplete: nccl never ran (in run1)"],
        ),
        (
            [([A], {}), ([SKIP], {})],
            ["No full verdict: 1 passed, 1 skipped", "incomplete: no case was judged (in run1)"],
        ),
        ([([A], shard(1, 2)), ([SKIP], shard(2, 2))], ["Passed: 1 passed, 1 skipped"]),
        ([([A], shard(1, 2)), ([], shard(2, 2))], ["Passed: 1 passed"]),
        (
            [([A], shard(1, 6)), ([B], shard(5, 6))],
            ["No full verdict: 2 passed", "incomplete: shards 2-4, 6 of 6 are missing"],
        ),
        (
            [([A], shard(1, 2)), ([case("b", trainer="mine")], shard(2, 2))],
            [
                "No full verdict: 2 passed",
                "incomplete: shard 2 of 2 is missing (in run0)",
                "incomplete: shard 1 of 2 is missing (in run1)",
            ],
        ),
        (
            [([A], shard(1, 2)), ([case("b", seed=1)], shard(2, 2))],
            [
                "No full verdict: 2 passed",
                "incomplete: shard 2 of 2 is missing (in run0)",
                "incomplete: shard 1 of 2 is missing (in run1)",
            ],
        ),
        (
            [([A], shard(1, 2)), ([A, B], shard(2, 2))],
            [
                "No full verdict: 3 passed",
                "incomplete: the shards overlap, so they were cut from different matrices",
                "note: 1 case ran more than once, and every result counts",
            ],
        ),
        (
            [([A], shard(1, 2)), ([B], shard(2, 2)), ([case("c")], shard(1, 2))],
            [
                "No full verdict: 3 passed",
                "incomplete: shard 2 of 2 is missing for one of the matrices",
            ],
        ),
        (
            [([A], shard(1, 2)), ([B], shard(2, 2)), ([A], shard(1, 2) | {"seconds": 9})],
            ["Passed: 3 passed", "note: 1 case ran more than once, and every result counts"],
        ),
        (
            [([case("a", "fail")], {}), ([A], {})],
            [
                "Failed: 1 failed, 1 passed",
                "note: 1 case ran more than once, and every result counts; verdicts differ in 1",
            ],
        ),
        (
            [([A], {}), ([case("a", trainer="mine")], {}), ([case("a", seed=2**64 - 1)], {})],
            ["Passed: 3 passed"],
        ),
    ],
    ids=[
        "known",
        "error",
        "nothing ran",
        "interrupted",
        "a failure outranks a shortfall",
        "a run of skips",
        "a shard of skips",
        "an empty shard",
        "missing shards",
        "shards of two trainers",
        "shards of two seeds",
        "overlapping shards",
        "shards of two matrices",
        "a shard that was retried",
        "a rerun hides no failure",
        "other trainers and seeds",
    ],
)
def test_the_verdict_of_runs_together(runs, lines, render, tmp_path):
    folders = [
        write_results(tmp_path / f"run{number}", cases, **keys)
        for number, (cases, keys) in enumerate(runs)
    ]
    rendered = render(*folders)
    assert [line.strip() for line in rendered.stdout.splitlines()[:-1]] == lines
    for line in lines:
        assert line.partition(": ")[2] in rendered.summary


def test_a_known_deviation_is_stale_if_no_run_had_it(render, tmp_path):
    places = [{"place": "known.toml:3"}, {"place": "known.toml:9"}]
    one = write_results(tmp_path / "one", [A], unmatched_known=places)
    two = write_results(tmp_path / "two", [B], unmatched_known=places[1:])
    assert "no case had the known deviations at known.toml:9\n" in render(one, two).stdout


def test_a_copy_counts_once(render, tmp_path):
    folder = write_results(tmp_path / "run", [A])
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert render(folder, folder, copy).stdout.startswith("Passed: 1 passed\nWrote")


def test_runs_in_folders_of_one_name_are_told_apart(render, tmp_path):
    cpu = write_results(tmp_path / "cpu/results", [A])
    gpu = write_results(tmp_path / "gpu/results", [B], complete=False)
    assert "did not finish (in gpu/results)" in render(cpu, gpu).stdout


FAIL = case("a", "fail")
TWO_KINDS = case("a", "fail", findings=[finding(), finding("loss/wrong")])
CRASH = case("a", "fail", findings=[finding("completion/crashed")], judged=["completion"])
CAUGHT = case("a", "pass", findings=[finding()], fault_must="show")
ESCAPED = case("a", "fail", findings=[], fault_must="show")


def changes(rendered):
    """The changes that a report counts, as "1 new, 2 fixed"."""
    counts = rendered.stdout.splitlines()[1].partition(": ")[2].split(", ")
    return ", ".join(count for count in counts if not count.startswith("0 "))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param([A], [A], "", id="passes twice"),
        pytest.param([A], [FAIL], "1 new", id="breaks"),
        pytest.param([B], [B, FAIL], "1 new", id="arrives broken"),
        pytest.param([FAIL], [TWO_KINDS], "1 new", id="gains a kind"),
        pytest.param([FAIL], [CRASH], "1 new", id="fails in another way"),
        pytest.param([TWO_KINDS], [FAIL], "1 still failing", id="loses a kind"),
        pytest.param([FAIL], [case("a", "known")], "1 still failing", id="is accepted"),
        pytest.param([FAIL], [A], "1 fixed", id="is mended"),
        pytest.param([FAIL], [case("a", judged=["loss"])], "1 gone", id="has no evidence"),
        pytest.param([FAIL], [case("a", "error")], "1 gone", id="is in error"),
        pytest.param([B], [SKIP], "1 gone", id="is skipped"),
        pytest.param([A, B], [A], "1 gone", id="vanishes"),
        pytest.param([A, SKIP], [A], "", id="a skip vanishes"),
        pytest.param([CAUGHT], [CAUGHT], "", id="a fault is caught twice"),
        pytest.param([CAUGHT], [ESCAPED], "1 new", id="a fault escapes"),
        pytest.param([ESCAPED], [CAUGHT], "1 fixed", id="a fault is caught again"),
        pytest.param([FAIL], [case("a", trainer="mine", seed=7)], "1 fixed", id="another trainer"),
        pytest.param(
            [FAIL, A | {"trainer": "mine"}],
            [A, FAIL | {"trainer": "mine"}],
            "1 new, 1 fixed",
            id="two trainers",
        ),
        pytest.param(
            [FAIL, A | {"seed": 1}], [A, FAIL | {"seed": 1}], "1 new, 1 fixed", id="two seeds"
        ),
    ],
)
def test_what_has_changed(before, after, expected, render, tmp_path):
    earlier = write_results(tmp_path / "before", before)
    assert changes(render(write_results(tmp_path / "after", after), compare=[earlier])) == expected


def test_a_comparison_leaves_the_verdict_and_warns_of_a_partial_side(render, tmp_path):
    earlier = write_results(tmp_path / "before", [A, case("b", "fail")], **shard(1, 2))
    rendered = render(write_results(tmp_path / "after", [A]), compare=[earlier])
    assert rendered.stdout.startswith("Passed: 1 passed\n")
    assert "note: in the earlier results, shard 2 of 2 is missing" in rendered.stdout
    assert "`b.ddp.gloo.2.fp32` `Earlier failed, now not run.`" in rendered.summary


def test_results_of_different_commands_are_not_compared(render, tmp_path):
    earlier = write_results(tmp_path / "before", [A], command="watch")
    rendered = render(write_results(tmp_path / "after", [A]), compare=[earlier])
    assert rendered.status == 2
    assert "results of `watch`, and these of `run`" in rendered.stderr


def test_shards_keep_what_their_baseline_found(render, tmp_path):
    def baseline(**lists):
        kinds = {
            name: [{"id": each["id"], "check": "gradient", "kind": "scaled"} for each in cases]
            for name, cases in ({"new": [], "fixed": [], "still_failing": []} | lists).items()
        }
        return kinds | {"no_longer_run": [{"id": "z.ddp.nccl.2.fp32", "reason": "left out"}]}

    known = case("c", "known")
    one = write_results(tmp_path / "1", [FAIL], baseline=baseline(new=[FAIL]), **shard(1, 2))
    two = write_results(
        tmp_path / "2",
        [B, known],
        baseline=baseline(fixed=[B], still_failing=[known]),
        **shard(2, 2),
    )
    rendered = render(one, two)
    assert changes(rendered) == "1 new, 1 gone, 1 still failing, 1 fixed"
    assert "Against the baseline: **1 new," in rendered.summary
    assert "`z.ddp.nccl.2.fp32` `Gone since the baseline: left out.`" in rendered.summary
