"""Runs that end before train.steps, and runs that are used before they end."""

import json
import shutil
import signal

import pytest

from tests.e2e.faults import reach
from tests.rig.processes import TRAINER, wait_for
from tests.rig.runs import flip_bit, run
from tests.rig.scans import read_tensors

LONG = "train.steps=1000000"


def status_of(experiment):
    return json.loads(run([TRAINER, "status", experiment.out, "--json"]))


def replay_from_the_start(experiment, *settings):
    """With nothing but the manifest and the journal."""
    result = experiment.result()
    for name in ("checkpoints", "validation"):
        shutil.rmtree(experiment.out / name)
    for name in ("model.safetensors", "metrics.jsonl"):
        (experiment.out / name).unlink()
    experiment.run(*settings)
    assert experiment.result() == result


def test_a_time_limit_fits_the_decay_survives_a_kill_and_replays(experiment):
    experiment.settings = ["train.steps=auto", "train.time_limit=4s"]
    with experiment.start() as job:
        reach(experiment, job, 45)
    assert "because of train.time_limit" in experiment.run()
    rates = [line["learning_rate"] for line in experiment.lines("metrics.jsonl")]
    assert rates[-1] < 0.1 * max(rates)
    used = json.loads(experiment.checkpoint_metadata()["seconds"])
    assert used == pytest.approx(4, rel=0.25)
    assert status_of(experiment)["steps"] == len(rates) == experiment.summary()["step"]
    assert "resumed" not in experiment.run()
    replay_from_the_start(experiment)


def test_steps_are_an_upper_bound_under_a_time_limit(experiment, reference):
    experiment.run("train.time_limit=1h")
    assert experiment.result() == reference.result()
    assert "cannot be extended" in experiment.run("train.time_limit=1h", "train.steps=300", code=78)


@pytest.mark.parametrize("watched", ["validation.pseudo_dice_every=10", "validation.every_steps=10"])
def test_patience_stops_at_the_same_step_after_a_kill(experiment, watched):
    experiment.settings = [LONG, "train.patience=3", "train.warmup_steps=0", "train.optimizer=adamw", watched]
    experiment.run()
    name, field = ("validated", "mean_dice") if "every_steps" in watched else ("pseudo_dice", "mean")
    best = max(experiment.events(name), key=lambda event: event[field])
    assert experiment.summary()["step"] == best["step"] + 30
    result = experiment.result()
    shutil.rmtree(experiment.out)
    with experiment.start("checkpoint.every_steps=5") as job:
        reach(experiment, job, best["step"] + 12)
    experiment.run()
    assert experiment.result() == result
    experiment.run("train.steps=1000001")
    assert experiment.summary()["step"] >= best["step"] + 60


@pytest.mark.parametrize("init", [None, ["--procs", "2"]])
def test_finish_ends_a_live_run_and_more_steps_continue_it(experiment, init):
    with experiment.start(LONG, init=init) as job:
        reach(experiment, job, 30)
        assert "mean Dice" in run([TRAINER, "finish", experiment.out])
        assert job.wait() == 0
    step = experiment.summary()["step"]
    assert experiment.step() == step and status_of(experiment)["state"] == "finished"
    assert "resumed" not in experiment.run(LONG) and not (experiment.out / ".finish").exists()
    with experiment.start("train.steps=1000001") as job:
        reach(experiment, job, step + 10)


def test_a_stopped_run_predicts_exports_and_finishes_from_its_newest_checkpoint(experiment, tmp_path):
    with experiment.start(LONG) as job:
        reach(experiment, job, 70)
        job.process.send_signal(signal.SIGTERM)
        assert job.wait() == 75
    step = max(experiment.durable())
    before = {path: path.read_bytes() for path in experiment.out.rglob("*") if path.is_file()}
    assert f"of step {step}" in run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "exported"])
    assert f"of step {step}" in experiment.run(f"init_from={experiment.out}", "output=next", verb="check")
    masks = experiment.predict(experiment.data / "imagesTr")
    assert {path: path.read_bytes() for path in experiment.out.rglob("*") if path.is_file()} == before

    moved = experiment.out = experiment.out.rename(tmp_path / "moved")
    run([TRAINER, "finish", moved, "--set", "validation.every_steps=none"])
    assert experiment.summary()["step"] == step and not (tmp_path / "out").exists()
    assert (
        read_tensors(moved / "model.safetensors").items()
        <= read_tensors(tmp_path / "exported/model.safetensors").items()
    )
    assert len(list(masks.glob("*.nii.gz"))) == 10


def test_a_live_run_is_not_disturbed_and_a_damaged_checkpoint_is_passed_over(experiment, reference, tmp_path):
    with experiment.start() as job:
        wait_for(experiment.durable, "a checkpoint")
        job.process.send_signal(signal.SIGSTOP)
        experiment.predict(experiment.data / "imagesTr/case_0.nii.gz")
        job.process.send_signal(signal.SIGCONT)
        assert job.wait() == 0
    assert experiment.result() == reference.result()
    (experiment.out / "model.safetensors").unlink()
    flip_bit(experiment.durable()[200])
    assert "of step 180" in run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "exported"])


def test_a_run_keeps_the_checkpoint_of_another_that_it_started_from(experiment, reference, tmp_path):
    source = shutil.copytree(reference.out, tmp_path / "source")
    (source / "model.safetensors").unlink()
    experiment.settings = ["init_from=source", "train.steps=100", "checkpoint.every_steps=1000"]
    experiment.run("output=calm")
    with experiment.start() as job:
        reach(experiment, job, 5)
    shutil.rmtree(source / "checkpoints/step-00000200")
    experiment.run()
    assert experiment.result()[0] == (tmp_path / "calm/model.safetensors").read_bytes()
    assert "has not finished" in experiment.run("output=folds", verb="crossval", code=78)


def test_finish_refuses_what_has_no_weights(experiment):
    assert "holds no run" in run([TRAINER, "finish", experiment.out], 64)
    with experiment.start(LONG, "checkpoint.every_steps=100000") as job:
        reach(experiment, job, 3)
    assert "has no checkpoint" in run([TRAINER, "finish", experiment.out], 65)
