"""The catalog's traces, put through the checks that `watch` has for a user's script."""

import json
import subprocess
from collections import defaultdict

# What those checks find of each fault, with no oracle.
CAUGHT = {
    "all-reduce-not-awaited": "gradient/unsynchronized",
    "broadcast-in-validation": "collectives/mismatch",
    "bucket-never-fills": "gradient/unsynchronized",
    "empty-rank-stays-away": "collectives/mismatch",
    "epoch-not-forwarded": "data/same-order",
    "every-rank-renames": "completion/crash",
    "extra-key-on-main": "collectives/mismatch",
    "flag-read-early": "update/partial-skip",
    "gather-on-main": "collectives/mismatch",
    "gathered-vector": "completion/crash",
    "host-metric": "placement/collective-operand",
    "no-shard-fallback": "gradient/unsynchronized",
    "no-sync-on-last": "gradient/unsynchronized",
    "rank-local-unused": "collectives/mismatch",
    "rank0-data": "completion/crash",
    "rank0-logger-name": "completion/crash",
    "scattered-logs": "placement/wrong-device",
    "scope-not-entered": "completion/crash",
    "shards-by-rank": "completion/crash",
    "stale-metric-device": "placement/wrong-device",
    "stops-when-dry": "collectives/missing",
    "table-split-like-a-batch": "completion/crash",
    "undefined-bucket-gradient": "completion/crash",
    "unreduced-validation": "completion/crash",
    "wrapper-on-rank0": "collectives/mismatch",
    "written-in-place": "completion/crash",
}

# These leave no contradiction in a trace. Most are wrong alike on all ranks, which takes a
# reference to see. Some show only in what a script's probe alone records, such as the scale of a
# backward pass, and some only in a launch that a disruption ends.
MISSED = """
    averaged-shares bf16-skips-clipping bucket-sum clip-before-unscale count-off-by-one cpu-fallback
    default-shuffle-seed drawn-before-restored empty-template error-swallowed every-pass-a-boundary
    frozen-state-dropped full-window-divisor generator-not-saved last-sample-copied
    live-tensors-saved mean-of-aucs
    mean-of-batch-means merge-of-two-empty norm-of-own-shard norm-over-replicas one-busy-device
    one-seed-for-all own-count-for-all own-token-count padding-counted pooled-as-logged
    pooled-in-place position-moved-back prefetch-before-epoch rank0-metric scaled-loss-logged
    scaler-not-loaded schedule-counts-skips scope-not-left shuffled-text skip-resets-epoch
    statistics-not-pooled steps-rounded-down stops-alone summed-metric summed-replicas
    sums-in-buffers teardown-waits-for-peers tick-per-micro-batch tick-per-rank trim-without-padding
    undivided-loss unreduced-checkpoint-name unreported-skip unscaled-twice unshared-order
    untied-copy validation-clears-gradients wrapper-does-not-shuffle write-error-ignored
    zeros-for-unused
""".split()  # noqa: SIM905 (a line for each would be three screens)


def test_the_sound_trainer_raises_nothing_and_the_faults_what_the_table_says(
    rankcheck, build, tmp_path
):
    kept = tmp_path / "kept"
    cases = []
    # The traces of a split model lack what a script's probe records of its exchanges.
    catalog = json.loads(rankcheck("list", "--json").stdout)
    families = {each["family"] for each in catalog} - {"model-parallel"}
    # Two faults of the disruptions show on Gloo alone.
    for selection in (
        ["--backend=virtual", "--ranks=2,3,4", *families],
        ["--backend=gloo", "lost-rank", "slow-rank"],
    ):
        run = rankcheck("reproduce", *selection, env={"RANKCHECK_KEEP": kept})
        assert run.status == 0, run.output
        cases += [case for case in run.cases if case["verdict"] != "skip"]
    lines = subprocess.check_output(
        [build / "tests/judge_as_script", *(kept / case["id"] for case in cases)], text=True
    ).splitlines()

    found = defaultdict(set)
    for case, line in zip(cases, lines, strict=True):
        for judgement in json.loads(line):
            kinds = {f"{each['check']}/{each['kind']}" for each in judgement["findings"]}
            if case["caught_by"]:
                found[case["fault"]] |= kinds
            else:
                assert (kinds, judgement["gaps"]) == (set(), []), case["id"]
                assert "update" in judgement["judged"], case["id"]

    assert {fault: " ".join(sorted(kinds)) for fault, kinds in found.items() if kinds} == CAUGHT
    assert sorted(fault for fault, kinds in found.items() if not kinds) == MISSED
