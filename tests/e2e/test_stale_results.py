"""A result that is skipped, resumed or reused belongs to the present data and to the run's present weights."""

import json
import os
import re
import shlex
import shutil
import signal

import numpy as np
import pytest

from tests.e2e.faults import cache_entry, counting_opens, kill_in_last_validation, reach, rewrite, stop_at
from tests.e2e.test_crossval import validate
from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import TRAINER, Job
from tests.rig.runs import flip_bit, run
from tests.rig.scans import load_scan, make_case, read_tensors, save_scan, write_dataset


def correct_mask(experiment, case="case_3", value=1):
    path = experiment.data / f"labelsTr/{case}.nii.gz"
    label = load_scan(path)[0].copy()
    label[:6] = value
    save_scan(path, label)


def predict(model, source, target, code=0):
    return run([TRAINER, "predict", "--run", model, "--input", source, "--output", target], code)


@pytest.mark.parametrize("verb", ["train", "crossval"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (correct_mask, "data/case_3 has different contents"),
        (lambda e: write_dataset(e.data, 11), "data/case_10 is new"),
    ],
)
def test_a_finished_run_refuses_changed_data_and_gives_the_command_that_continues(experiment, verb, change, words):
    experiment.settings = ["train.steps=2", "output=it's out"]
    experiment.run(verb=verb)
    change(experiment)
    refusal = experiment.run(verb=verb, code=65)
    assert words in refusal and "Dice" not in refusal
    run([TRAINER, *shlex.split(refusal.splitlines()[-1])[1:]])
    assert list((experiment.folder / "it's out-2").rglob("model.safetensors"))


def test_a_finished_run_notices_a_case_that_went_bad_or_was_repaired(experiment):
    experiment.settings = ["train.steps=2", "data.on_bad_case=leave_out"]
    correct_mask(experiment, value=7)
    experiment.run()
    experiment.run()
    write_dataset(experiment.data)
    assert "data/case_3 was left out" in experiment.run(code=65)
    correct_mask(experiment, value=7)
    correct_mask(experiment, "case_5", value=7)
    assert "have label 7" in experiment.run(code=65)
    assert "have label 7" in run([TRAINER, "finish", experiment.out], 65)


def test_a_finished_run_reads_no_unchanged_scan_and_needs_none(experiment):
    experiment.run("train.steps=2")
    with counting_opens(experiment.data / "imagesTr/case_3.nii.gz") as opens:
        assert "mean Dice" in experiment.run("train.steps=2") and opens() == 0
    shutil.rmtree(experiment.data)
    assert "mean Dice" in experiment.run("train.steps=2")


def test_predict_knows_a_scan_by_its_contents(reference, tmp_path):
    scan, mask = tmp_path / "in/a.nii", tmp_path / "masks/a.nii.gz"
    image = make_case(100)[0]
    save_scan(scan, image)
    os.utime(scan, (0, 0))
    predict(reference.out, scan, mask.parent)
    first = load_scan(mask)[0]
    with counting_opens(scan) as opens:
        assert "skipping 1" in predict(reference.out, scan, mask.parent) and opens() == 0
    assert "skipping 1" in predict(reference.out, shutil.copytree(scan.parent, tmp_path / "copy"), mask.parent)

    save_scan(scan, image[::-1].copy())
    os.utime(scan, (0, 0))
    predict(reference.out, scan, mask.parent)
    predict(reference.out, scan, tmp_path / "fresh")
    assert not np.array_equal(load_scan(mask)[0], first)
    assert mask.read_bytes() == (tmp_path / "fresh/a.nii.gz").read_bytes()

    os.truncate(scan, 1000)
    predict(reference.out, scan, mask.parent, code=65)
    assert not mask.exists() and len((mask.parent / "volumes.csv").read_text().splitlines()) == 1


def test_a_resumed_validate_scores_a_changed_label_again(experiment, reference, tmp_path):
    for number in range(10):
        save_scan(experiment.data / f"imagesTr/case_{number}.nii.gz", make_case(number)[0] + 1)
    flags = ["--set", f"data.datasets[0].path={experiment.data}", "--output", tmp_path / "scores"]
    before = validate(reference, *flags)
    (tmp_path / "scores/validation/summary.json").unlink()  # as if it was killed just before its end
    correct_mask(experiment)
    assert validate(reference, *flags)["cases"] == validate(reference, *flags[:2])["cases"] != before["cases"]


def test_a_run_that_was_extended_and_stopped_gives_its_newest_weights(experiment, reference, tmp_path):
    experiment.run("train.steps=5")
    step = stop_at(experiment, 60, "train.steps=100000")
    newest = {
        name.removeprefix("model."): tensor
        for name, tensor in read_tensors(experiment.durable()[step]).items()
        if name.startswith("model.")
    }
    run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "export"])
    experiment.run("output=tuned", "init_from=out", "train.steps=1", "train.learning_rate=0")
    for folder in ("export", "tuned"):
        assert read_tensors(tmp_path / folder / "model.safetensors").items() >= newest.items()
    assert validate(experiment)["step"] == step
    assert f"of step {step}" in predict(experiment.out, experiment.data / "imagesTr/case_0.nii.gz", tmp_path / "masks")
    assert "holds no finished run" in run([TRAINER, "compare", experiment.out, reference.out], 65)
    run([TRAINER, "report", experiment.out])
    assert "data:image/png" not in (experiment.out / "report.html").read_text()


def test_a_cross_validation_predicts_only_with_all_its_folds_in_one_state(experiment, tmp_path):
    scan = experiment.data / "imagesTr/case_0.nii.gz"
    experiment.run("train.steps=2", verb="crossval")
    run([TRAINER, "--config", experiment.out / "fold_1/config.yaml", "--set", "train.steps=3"])
    assert "name the folds" in predict(experiment.out, scan, tmp_path / "masks", 65)
    assert "has not finished" in run([TRAINER, "compare", experiment.out, experiment.out], 65)
    with Job(experiment.command("train.steps=100000", verb="crossval"), tmp_path / "log") as job:
        job.wait_for_log("is extended")
    assert "name the folds" in predict(experiment.out, scan, tmp_path / "masks", 65)
    folds = [experiment.out / "fold_2", experiment.out / "fold_3"]
    run([TRAINER, "predict", "--run", *folds, "--input", scan, "--output", tmp_path / "masks"])


def test_a_refused_extension_leaves_a_cross_validation_as_it_was(experiment, tmp_path):
    experiment.run("train.steps=2", verb="crossval")
    correct_mask(experiment)
    experiment.run("train.steps=3", verb="crossval", code=65)
    predict(experiment.out, experiment.data / "imagesTr/case_0.nii.gz", tmp_path / "masks")


def test_patience_starts_afresh_when_it_watches_another_metric(experiment):
    experiment.settings = ["train.steps=100000", "train.patience=1000"]
    step = stop_at(experiment, 1100)
    assert json.loads(experiment.checkpoint_metadata()["patience"])["step"] <= step
    # No whole scan can beat this best pseudo-Dice.
    best = re.search(rb'best\\":([\d.]+)', experiment.durable()[step].read_bytes())
    rewrite(experiment.durable()[step], best[0], best[0].replace(best[1], b"9" + best[1][1:]))
    stop_at(experiment, step + 20, "validation.every_steps=5")
    best = max(event["mean_dice"] for event in experiment.events("validated"))
    assert json.loads(experiment.checkpoint_metadata()["patience"])["best"] == best


def test_verify_passes_an_extension_that_was_killed_in_its_last_validation(experiment):
    experiment.run("train.steps=5")
    kill_in_last_validation(experiment, "train.steps=9")
    assert "steps 1 to 9 match" in run([TRAINER, "verify", experiment.out, "--from-start"])


@pytest.mark.parametrize("resumes", [False, True])
def test_verify_blames_an_edited_case_and_not_the_device(experiment, resumes):
    stop_at(experiment, 25)
    case = experiment.cases("training")[0]
    cache_entry(experiment, case).unlink()
    flip_bit(experiment.data / f"imagesTr/{case}.nii.gz")
    stop_at(experiment, 100)
    save_scan(experiment.data / f"imagesTr/{case}.nii.gz", make_case(int(case[5:]))[0] ** 2)
    if resumes:
        experiment.run()
    refusal = run([TRAINER, "verify", experiment.out, "--from-start"], 65)
    assert f"data/{case}" in refusal and "device" not in refusal


@pytest.mark.parametrize("task", ["segmentation", "classification"])
def test_a_dataset_that_vanishes_is_waited_for(experiment, reference, tmp_path, task):
    if task == "classification":
        experiment, reference = classifying(tmp_path / "disturbed"), classifying(tmp_path / "undisturbed")
        for each in (experiment, reference):
            write_class_folders(each.data)
        reference.run()
    with experiment.start() as job:
        reach(experiment, job, 10)
        away = experiment.data.rename(tmp_path / "away")
        shutil.rmtree(experiment.out / "cache/cases", ignore_errors=True)
        job.wait_for_log("has gone, with the rest of its dataset")
        away.rename(experiment.data)
        assert job.wait() == 0
    assert not experiment.events("quarantined") and experiment.result() == reference.result()


def test_a_restart_during_an_outage_waits_too_but_a_resume_after_a_stop_does_not(experiment, reference, tmp_path):
    with experiment.start() as job:
        reach(experiment, job, 30)
    away = experiment.data.rename(tmp_path / "away")
    with experiment.start() as job:
        job.wait_for_log("has gone")
        job.signal(signal.SIGTERM)
        assert job.wait() == 75
    assert "does not exist" in experiment.run(code=65)
    away.rename(experiment.data)
    experiment.run()
    assert experiment.result() == reference.result()
