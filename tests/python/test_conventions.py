"""Sound trainers pass with the conventions that they have, and their real bugs are still found."""

import re
from pathlib import Path

import pytest

NUMBERED_STEPS = Path(__file__).parent / "conventions/numbered_steps.py"
EPOCH_FOLDERS = Path(__file__).parent / "conventions/epoch_folders.py"
SMALL = ["--backend=gloo", "--ranks=2", "--jobs=1"]


def edited(trainer, folder, old, new):
    text = trainer.read_text()
    assert text.count(old) == 1
    (folder / trainer.name).write_text(text.replace(old, new))
    return folder / trainer.name


def kinds(run):
    return {f"{each['check']}/{each['kind']}" for case in run.cases for each in case["findings"]}


@pytest.mark.parametrize("trainer", [NUMBERED_STEPS, EPOCH_FOLDERS], ids=lambda file: file.stem)
def test_a_sound_trainer_needs_no_known_file(rankcheck, trainer):
    scenarios = ["scaled-loss", "idle-ranks", "padded-validation", "unfinished-reduction"]
    run = rankcheck("run", *scenarios, "resume-dropout", "--trainer", trainer, *SMALL)
    assert (run.status, kinds(run)) == (0, set()), run.output
    judged = {check for case in run.cases for check in case["judged"]}
    assert judged >= {"gradient", "update", "data", "metrics", "checkpoint", "resume"}


def test_a_name_may_be_used_again(rankcheck, tmp_path):
    trainer = edited(NUMBERED_STEPS, tmp_path, 'f"step_{self.step:06d}.pt"', '"last.pt"')
    run = rankcheck("run", "resume-order", "killed-save", "--trainer", trainer, *SMALL)
    assert {case["verdict"] for case in run.cases} == {"pass"}, run.output


@pytest.mark.parametrize(
    ("old", "new", "scenario", "kind"),
    [
        (
            'torch.set_rng_state(state["rng"][self.rank]["cpu"])',
            "pass",
            "resume-dropout",
            "resume/random-state",
        ),
        (
            "range(self.rank, len(dataset), self.world_size)",
            "DistributedSampler(dataset, shuffle=False)",
            "padded-validation",
            "metrics/wrong",
        ),
        ('path.with_suffix(".tmp")', "path", "killed-save", "checkpoint/torn"),
        (
            'self.step, self.epoch, self.batches_done = state["position"]',
            '_, self.epoch, self.batches_done = state["position"]',
            "resume-dropout",
            "checkpoint/misnamed",
        ),
    ],
    ids=["random-state", "padding-in-a-metric", "saved-in-place", "counter-not-restored"],
)
def test_a_real_bug_is_found(rankcheck, tmp_path, old, new, scenario, kind):
    trainer = edited(NUMBERED_STEPS, tmp_path, old, new)
    run = rankcheck("run", scenario, "--trainer", trainer, *SMALL)
    assert (run.status, kinds(run)) == (1, {kind}), run.output


def test_a_loss_scale_that_never_falls_is_found(rankcheck, tmp_path):
    stuck = edited(
        NUMBERED_STEPS, tmp_path, "(device.type, enabled", "(device.type, 2.0**40, enabled"
    )
    stuck = edited(stuck, tmp_path, "self.scaler.update()", "self.scaler.update(2.0**40)")
    run = rankcheck("run", "double-unscale", "--precision=fp16", "--trainer", stuck, *SMALL)
    assert (run.status, "update/loss-scale" in kinds(run)) == (1, True), run.output
    assert "stays at" in run.stdout


def test_what_was_left_untested_is_tested_once_it_is_declared(rankcheck, tmp_path):
    arguments = ["run", "unfinished-reduction", *SMALL, "--trainer"]
    run = rankcheck(*arguments, NUMBERED_STEPS)
    assert {tuple(case["untested"]) for case in run.cases} == {("unused-parameters",)}

    line = re.search(r"SUPPORTS = .*", run.stdout)[0]
    (tmp_path / "declared.py").write_text(f"{NUMBERED_STEPS.read_text()}\n{line}\n")
    run = rankcheck(*arguments, "declared.py")
    assert (run.status, "gradient/unsynchronized" in kinds(run)) == (1, True), run.output


def test_a_baseline_notices_a_feature_that_is_lost(rankcheck, tmp_path):
    wrapped = "DistributedDataParallel(self.model"
    trainer = edited(NUMBERED_STEPS, tmp_path, wrapped, f"{wrapped}, find_unused_parameters=True")
    arguments = ["run", "unfinished-reduction", *SMALL, "--trainer", trainer]
    assert rankcheck(*arguments, "--out=baseline").status == 0

    trainer.write_text(NUMBERED_STEPS.read_text())
    run = rankcheck(*arguments, "--baseline=baseline")
    assert (run.status, "has lost unused-parameters" in run.output) == (125, True), run.output
