"""Pseudo-Dice while a run trains, what check estimates, and the keys that people change first."""

import json
import re
import urllib.request

import numpy as np
import pytest

from tests.e2e.faults import reach
from tests.rig.processes import TRAINER
from tests.rig.ranks import free_port
from tests.rig.runs import run
from tests.rig.scans import read_tensors


def test_pseudo_dice_follows_the_real_dice_and_changes_no_weight(experiment, reference):
    events = reference.events("pseudo_dice")
    assert [event["step"] for event in events] == [50, 100, 150, 200]
    assert events[-1]["mean"] == pytest.approx(reference.summary()["mean_dice"], abs=0.1)
    status = run([TRAINER, "status", reference.out])
    assert f"{events[-1]['classes']['dark']:.4f} dark" in status and "at step 200" in status
    assert "pseudo-Dice" not in experiment.run("validation.pseudo_dice_patches=0")
    assert experiment.result() == reference.result() and not experiment.events("pseudo_dice")


def test_pseudo_dice_is_in_the_progress_line_and_in_prometheus(experiment):
    port = free_port()
    with experiment.start(
        "train.steps=100000", "validation.pseudo_dice_every=20", "log.every=1ms", f"monitor.prometheus={port}"
    ) as job:
        reach(experiment, job, 45)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            assert re.search(r'^trainer_pseudo_dice\{class="bright"\} [\d.e-]+$', response.read().decode(), re.M)
        assert re.search(r"loss \S+  pseudo-Dice \d\.\d+ \[\d\.\d\d \d\.\d\d\]", job.log)


def test_check_estimates_the_disk_space_that_the_run_then_takes(experiment):
    experiment.settings = ["model.features=[16, 32, 64]", "train.steps=80"]
    output = experiment.run(verb="check")
    assert re.search(r"time +\S+ for 80 steps of", output) and re.search(r"memory +[\d.]+ MiB", output)
    estimate = float(re.search(r"disk +([\d.]+) MiB", output)[1]) * 2**20
    experiment.run()
    assert 1 < estimate / sum(path.stat().st_size for path in experiment.out.rglob("*") if path.is_file()) < 2


def test_a_frozen_encoder_stays_and_a_slowed_one_moves_less(experiment, reference):
    first = read_tensors(reference.out / "model.safetensors")
    moved = {}
    for factor in (0, 0.1, 1):
        settings = [f"output={factor}", f"init_from={reference.out}", "train.steps=1", "train.weight_decay=0"]
        experiment.run(*settings, f"train.encoder_lr_factor={factor}")
        after = read_tensors(experiment.folder / f"{factor}/model.safetensors")
        for part in ("encoder", "decoder"):
            changes = [
                np.frombuffer(after[name][1], "f4") - np.frombuffer(first[name][1], "f4")
                for name in first
                if name.startswith(part)
            ]
            moved[factor, part] = np.linalg.norm(np.concatenate(changes))
    assert moved[0, "encoder"] == 0 and moved[0.1, "encoder"] == pytest.approx(0.1 * moved[1, "encoder"], rel=0.01)
    assert moved[0, "decoder"] == pytest.approx(moved[1, "decoder"], rel=0.01) and moved[0, "decoder"] > 0


def test_every_loss_key_together_learns_and_resumes_exactly(experiment):
    losses = {
        "focal_gamma": 2,
        "top_k": 0.5,
        "tversky_alpha": 0.3,
        "tversky_beta": 0.7,
        "dice_weight": 2,
        "class_weights": {"Dark": 2},
    }
    experiment.settings = [f"loss={json.dumps(losses)}", "train.batch_dice=true"]
    experiment.run("output=calm")
    with experiment.start() as job:
        reach(experiment, job, 50)
    experiment.run()
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()
    assert experiment.summary()["mean_dice"] > 0.7


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["loss.class_weights={liver: 2}"], "the classes are background, bright, dark"),
        (["loss.class_weights=[1, 2, 3]"], "such as {tumour: 3}"),
        (["loss={dice_weight: 0, cross_entropy_weight: 0}"], "nothing would be learnt"),
        (["train.encoder_lr_factor=0"], "Set init_from"),
        (["train.patience=5", "validation.pseudo_dice_patches=0"], "Set validation.every_steps"),
        (["train.time_limit=soon"], "train.time_limit"),
    ],
)
def test_a_wrong_value_is_refused_before_training(experiment, settings, cause):
    assert cause in experiment.run(*settings, code=78)
    assert experiment.step() == 0
