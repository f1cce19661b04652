"""Data that could mean two things is refused until its owner decides."""

import json
import shutil

import numpy as np
import pytest

from tests.rig.images_2d import classifying, save_image, tinted
from tests.rig.runs import Experiment
from tests.rig.scans import make_case, save_scan


def edit_description(experiment, change):
    description = json.loads((experiment.data / "dataset.json").read_text())
    change(description)
    (experiment.data / "dataset.json").write_text(json.dumps(description))


def test_cases_that_a_stale_split_file_leaves_out(tmp_path):
    experiment = Experiment(tmp_path)
    for number in range(8):
        image, label = make_case(number)
        save_scan(experiment.data / f"imagesTr/c{number}_0000.nii.gz", image)
        save_scan(experiment.data / f"labelsTr/c{number}.nii.gz", np.minimum(label, 2))
    description = {"channel_names": {"0": "MRI"}, "labels": {"background": 0, "a": 1, "b": 2}, "file_ending": ".nii.gz"}
    (experiment.data / "dataset.json").write_text(json.dumps(description | {"numTraining": 8}))
    (experiment.data / "splits_final.json").write_text(json.dumps([{"train": ["c0", "c1", "c2"], "val": ["c3"]}]))
    output = experiment.run(code=65)
    assert "splits_final.json" in output and "c7" in output


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["0", "1", "-1"], "the label -1"),
        (["benign", "malignant", "benign."], 'the class "benign."'),
        (["-1", "1"], None),
        (["HER2+", "HER2-", "HER2"], None),
    ],
)
def test_labels_that_are_no_classes(tmp_path, labels, cause):
    experiment = classifying(tmp_path)
    for number in range(30):
        save_image(experiment.data / f"{number}.png", tinted(number, []))
    rows = [f"{number}.png,{labels[number % len(labels)]}" for number in range(30)]
    (experiment.data / "list.csv").write_text("\n".join(["file,label", *rows]))
    output = experiment.run("data.datasets[0].path=data/list.csv", verb="check", code=65 if cause else 0)
    assert (cause or f"{len(labels)} classes") in output


def test_a_class_that_no_training_mask_has(experiment):
    edit_description(experiment, lambda description: description["labels"].update({"4": "tumour"}))
    assert "no training case has the class tumour" in experiment.run(code=65)
    experiment.run("data.datasets[0].labels={tumour: background}", verb="check")


def test_a_class_that_only_validation_images_have(tmp_path):
    experiment = classifying(tmp_path)
    rows = ["a,train", "b,train", "a,val", "c,val"] * 2
    for number in range(8):
        save_image(experiment.data / f"{number}.png", tinted(number, []))
    (experiment.data / "list.csv").write_text("\n".join(["file,label,split", *map("{}.png,{}".format, range(8), rows)]))
    assert "no training case has the class c" in experiment.run("data.datasets[0].path=data/list.csv", code=65)


def test_a_datalists_images_under_another_key(experiment):
    def add_channel(description):
        for entry in description["training"]:
            entry["flair"] = entry["image"].replace("imagesTr", "flair")

    shutil.copytree(experiment.data / "imagesTr", experiment.data / "flair")
    edit_description(experiment, add_channel)
    assert "flair" in experiment.run(code=65)
