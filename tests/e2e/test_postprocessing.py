"""Postprocessing that validation chooses, and that the model then carries."""

import json
import signal

import numpy as np
import pytest
from scipy import ndimage

from tests.rig.decoys import with_decoys
from tests.rig.processes import TRAINER
from tests.rig.runs import run
from tests.rig.scans import load_scan, make_case, save_scan


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    experiment = with_decoys(tmp_path_factory.mktemp("decoys"))
    experiment.output = experiment.run()
    return experiment


def components(path):
    mask = load_scan(path)[0]
    return [ndimage.label(mask == value, np.ones((3, 3, 3)))[1] for value in (1, 3)]


def masks_of(experiment):
    return {path.name: path.read_bytes() for path in (experiment.out / "validation/data").iterdir()}


def test_it_is_kept_only_where_it_helps_and_the_summary_is_that_of_the_masks(trained):
    summary = trained.summary()
    assert [(step["step"], step["class"]) for step in summary["postprocessing"]] == [
        ("remove_small_components", "bright")
    ]
    assert summary["mean_dice"] > summary["mean_dice_without_postprocessing"] + 0.01
    assert "removes specks of bright." in trained.output
    masks = trained.out / "validation/data"
    assert all(bright == 1 and dark > 1 for bright, dark in map(components, masks.iterdir()))
    evaluated = trained.evaluate(trained.data / "labelsTr", masks, "--run", trained.out)
    assert evaluated["classes"] == summary["classes"]
    assert not (trained.out / "validation/.drafts").exists()


def test_predict_and_export_take_it_from_the_model(trained, tmp_path):
    name = trained.cases("validation")[0] + ".nii.gz"
    run([TRAINER, "export", "--run", trained.out, "--output", tmp_path / "export"])
    assert json.loads((tmp_path / "export/config.json").read_text())["postprocessing"][0]["class"] == "bright"
    for model in ("model", "best"):
        command = [TRAINER, "predict", "--run", trained.out / f"{model}.safetensors"]
        command += ["--input", trained.data / "imagesTr" / name]
        run([*command, "--output", tmp_path / model])
        assert (tmp_path / model / name).read_bytes() == masks_of(trained)[name]
    run([*command, "--output", tmp_path / "raw", "--largest-component", "none"])
    assert components(tmp_path / "raw" / name)[0] > 1


def test_a_second_structure_of_the_usual_size_stays(trained, tmp_path):
    halves = [make_case(seed)[0][:18, :18, :18] for seed in (100, 101)]
    save_scan(tmp_path / "two.nii.gz", np.concatenate(halves))
    run([TRAINER, "predict", "--run", trained.out, "--input", tmp_path / "two.nii.gz", "--output", tmp_path / "masks"])
    assert components(tmp_path / "masks/two.nii.gz")[0] == 2


def test_an_empty_list_turns_it_off(tmp_path):
    experiment = with_decoys(tmp_path)
    experiment.run("validation.largest_component=[]")
    assert "postprocessing" not in experiment.summary()
    assert rb"\"postprocessing\":[]" in experiment.result()[0]


def test_a_kill_between_drafts_and_masks_changes_nothing(trained, tmp_path):
    experiment = with_decoys(tmp_path)
    with experiment.start() as job:
        job.wait_until(lambda: list(experiment.out.glob("validation/.drafts/*.json")), "a draft")
        job.signal(signal.SIGKILL)
    experiment.run()
    assert experiment.result() == trained.result() and masks_of(experiment) == masks_of(trained)


def test_a_cross_validation_scores_each_fold_with_the_choice_of_the_others(trained, tmp_path):
    experiment = with_decoys(tmp_path)
    output = experiment.run(verb="crossval")
    summary = json.loads((experiment.out / "summary.json").read_text())
    assert "bright" in [step["class"] for step in summary["postprocessing"]]
    assert "the choice that the other folds give" in output and "lesion sensitivity" in output
    # Only fold 0 has specks, so the others give it nothing that removes them.
    with_specks = [name for name, case in summary["cases"].items() if case["classes"]["1"]["lesions"]["false"]]
    assert with_specks == list(trained.summary()["cases"])
