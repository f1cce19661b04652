"""Classifying whole scans that have no masks."""

import json

import numpy as np
import pytest

from tests.e2e.faults import reach
from tests.rig.images_2d import read_predictions
from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, make_case, save_scan


def write_scan(path, seed):
    """Odd ones lack the dark ball."""
    image, label = make_case(seed)
    save_scan(path, image + 60 * (label == 3) * np.float32(seed % 2))


@pytest.fixture
def scans(tmp_path):
    experiment = Experiment(tmp_path)
    experiment.config.write_text(
        "output: out\ndevice: cpu\ndata: {datasets: [{path: data/list.csv, group_by: patient}]}\n"
        "model: {features: [4, 8]}\ntrain: {steps: 150, threads: 1, learning_rate: 0.01}\n"
        "checkpoint: {every_steps: 20}\n"
    )
    for number in range(30):
        write_scan(experiment.data / f"scans/{number}.nii.gz", number)
    rows = [f"scans\\{number}.nii.gz;{['lesion', 'clear'][number % 2]};p{number // 2}" for number in range(30)]
    (experiment.data / "list.csv").write_text("\r\n".join(["Image;Label;Patient", *rows]), "utf-8-sig")
    return experiment


def test_it_learns_from_a_table_resumes_exactly_and_predicts(scans):
    scans.run("output=calm")
    with scans.start() as job:
        reach(scans, job, 50)
    scans.run()
    assert scans.result()[0] == (scans.folder / "calm/model.safetensors").read_bytes()
    assert scans.summary()["top1"] == 1 and scans.summary()["classes"]["lesion"]["auc"] == 1

    for seed in (100, 101):
        write_scan(scans.folder / f"new/{seed}.nii.gz", seed)
    clear, lesion = (load_scan(scans.folder / f"new/{seed}.nii.gz")[0][:18, :18] for seed in (101, 100))
    save_scan(scans.folder / "new/long.nii.gz", np.concatenate([clear] * 4, 2))
    save_scan(scans.folder / "new/long_end.nii.gz", np.concatenate([clear, clear, clear, lesion], 2))
    rows = read_predictions(scans.predict(scans.folder / "new"))
    assert [row["class"] for row in rows.values()] == ["lesion", "clear", "clear", "lesion"]


def test_a_datalist_with_numbers_starts_from_a_segmentation_models_encoder(scans, reference):
    entries = [{"image": f"scans/{number}.nii.gz", "label": number % 2} for number in range(30)]
    (scans.data / "dataset.json").write_text(json.dumps({"labels": {"0": "lesion", "1": "clear"}, "training": entries}))
    settings = ["data.datasets=[{path: data}]", "model={}", f"init_from={reference.out}", "train.encoder_lr_factor=0"]
    assert "(lesion, clear)" in scans.run(*settings, "loss.class_weights={lesion: 2}")
    assert scans.summary()["top1"] == 1


def test_a_tables_own_split_is_kept_and_numbers_have_one_spelling(scans):
    rows = [
        f"scans/{n}.nii.gz,{['0', '1', '00', '1.0'][n % 4]},{['Train', 'train', 'val', 'test', 'train'][n % 5]}"
        for n in range(30)
    ]
    (scans.data / "list.csv").write_text("\n".join(["file,class,split", *rows]))
    output = scans.run("data.datasets=[{path: data/list.csv}]", verb="check")
    assert "18 cases to train on and 6 to validate" in output and "2 classes (0, 1)" in output


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("scans/0.nii.gz;;p", "Keep one entry"),
        ("scans/new.nii.gz;N/A;p", "without a label"),
        ("scans/new.nii.gz;Lesion;p", "Spell it in one way"),
        ("scans/new.nii.gz;0.5;p", "as a whole number or a name"),
        ("scans/new.nii.gz;masks/new.nii.gz;p", "Masks and classes do not mix"),
        ("scans/missing.nii.gz;clear;p", "is missing"),
    ],
)
def test_a_bad_row_is_named(scans, row, cause):
    write_scan(scans.data / "scans/new.nii.gz", 200)
    with (scans.data / "list.csv").open("a") as table:
        table.write("\n" + row)
    assert cause in scans.run(verb="check", code=65)
