"""Classes with sides, and the warnings about a result that looks wrong."""

import json

import nibabel
import numpy as np
import pytest
import yaml

from tests.rig.images_2d import classifying, save_image
from tests.rig.processes import ROOT
from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, save_scan

DATA = ROOT.parent / "shared/data"


@pytest.fixture
def twins(tmp_path):
    """Two balls that differ only in their side of x."""
    experiment = Experiment(tmp_path)
    experiment.settings = ["model.features=[8, 16]"]
    grid = np.moveaxis(np.indices((16, 16, 16)), 0, -1)
    for number in range(10):
        random = np.random.default_rng(number)
        label = np.zeros((16, 16, 16), np.uint8)
        for value, x in ((1, 3.5), (2, 11.5)):
            label[np.linalg.norm(grid - (x, 7.5, 7.5) - random.uniform(-0.5, 0.5, 3), axis=-1) < 3] = value
        image = random.normal(0, 4, label.shape) + 60 * (label > 0)
        save_scan(experiment.data / f"images/{number}.nii.gz", image.astype(np.float32))
        save_scan(experiment.data / f"labels/{number}.nii.gz", label)
    return experiment


def mirror_axes(experiment):
    return yaml.safe_load((experiment.out / "config.yaml").read_text())["augment"]["mirror_axes"]


def test_the_axis_between_a_pair_is_not_mirrored(twins):
    output = twins.run()
    assert "x is not mirrored, since label 1 and label 2 lie on opposite sides" in output
    assert mirror_axes(twins) == ["y", "z"]
    assert json.loads((twins.out / "manifest.json").read_text())["plan"]["mirror_axes"] == [1, 2]
    assert twins.summary()["mean_dice"] > 0.8 and "confuses" not in output


def test_a_case_label_may_name_a_direction_so_nothing_is_mirrored(twins):
    rows = [f"{number},{['upper', 'lower'][number % 2]}" for number in range(10)]
    (twins.folder / "table.csv").write_text("\n".join(["case_id,place", *rows]))
    head = ["data.datasets[0].table=table.csv", "classification={target: case, field: place}"]
    assert "training mirrors along y and z" in twins.run("augment={}", verb="check")
    twins.run("train.steps=1", "augment={}", *head)
    assert mirror_axes(twins) == []


def test_the_config_overrides_that_and_the_result_is_explained(twins):
    output = twins.run("augment.mirror_axes=[x, y, z]")
    assert "training mirrors x, but label 1 and label 2" in output
    assert "confuses label 1 and label 2" in output and "The likely cause is that training mirrored x" in output
    assert max(entry["fraction"] for entry in twins.summary()["confusions"]) > 0.3


def test_a_case_with_swapped_labels_is_named(twins):
    path = twins.data / "labels/4.nii.gz"
    save_scan(path, np.array([0, 2, 1], np.uint8)[load_scan(path)[0]])
    assert "the other way round from most cases in data/4. " in twins.run(verb="check")


def name_classes(experiment, first, second):
    training = [{"image": f"images/{number}.nii.gz", "label": f"labels/{number}.nii.gz"} for number in range(10)]
    description = {"modality": {"0": "MRI"}, "labels": {"0": "background", "1": first, "2": second}}
    (experiment.data / "dataset.json").write_text(json.dumps(description | {"training": training}))


@pytest.mark.parametrize("swapped", [1, 4, 6])
def test_masks_whose_named_sides_are_swapped_are_bad_cases(twins, swapped):
    name_classes(twins, "kidney_left", "kidney_right")
    for number in range(swapped):
        path = twins.data / f"labels/{number}.nii.gz"
        save_scan(path, np.array([0, 2, 1], np.uint8)[load_scan(path)[0]])
    output = twins.run(code=65)
    assert [number for number in range(10) if f"labels/{number}.nii.gz: its kidney" in output] == list(range(swapped))


@pytest.mark.parametrize("affine", [np.eye(4), None])
@pytest.mark.parametrize("turned", [0, 4])
def test_ventricles_train_and_predict_any_way_round(twins, affine, turned):
    name_classes(twins, "left ventricle", "right ventricle")
    for path in twins.data.glob("*/*.nii.gz"):
        voxels = load_scan(path)[0]
        nibabel.save(nibabel.Nifti1Image(np.rot90(voxels, 2 * (int(path.name[0]) < turned)), affine), path)
    assert "other way round" not in twins.run("train.steps=2")
    nibabel.save(nibabel.Nifti1Image(load_scan(twins.data / "images/0.nii.gz")[0], None), twins.folder / "new.nii.gz")
    assert (twins.predict(twins.folder / "new.nii.gz") / "new.nii.gz").exists()


def test_an_unnamed_pair_that_differs_in_size_and_height_is_not_mirrored(twins):
    label = np.zeros((16, 16, 16), np.uint8)
    label[2:6, 6:10, 3:7], label[9:14, 5:10, 7:12] = 1, 2
    for number in range(10):
        save_scan(twins.data / f"labels/{number}.nii.gz", label)
    assert "x is not mirrored" in twins.run(verb="check")


def test_images_whose_classes_are_sides_are_not_flipped(tmp_path):
    experiment = classifying(tmp_path)
    for number in range(40):
        pixels = np.full((32, 32, 3), number, np.uint8)
        pixels[:, :16] += 140
        save_image(experiment.data / f"{['left', 'right'][number % 2]}/{number}.png", pixels[:, :: 1 - number % 2 * 2])
    experiment.run(
        "augment.mixup=0", "augment.crop_range=[0.9, 1]", "train.batch_size=16", "train.gradient_accumulation=1"
    )
    assert experiment.summary()["top1"] == 1


def test_a_class_that_was_not_learnt_gets_a_cause(experiment):
    for case in range(10):
        path = experiment.data / f"labelsTr/case_{case}.nii.gz"
        label = load_scan(path)[0]
        label[label == 3] = 0
        label[-1, 0, 0] = 3
        save_scan(path, label)
    output = experiment.run("train.steps=60")
    assert "the class dark has a Dice of only 0.0" in output and "only 1 voxels at the planned spacing" in output
    assert "the class bright" not in output


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        ("Dataset501_HeadNeck", "parotid_left and parotid_right lie on opposite sides"),
        ("Task04_Hippocampus", "training does not mirror"),
        ("Dataset502_Breast", "training mirrors along x\n"),
        ("ultrasound2d", "training mirrors along x\n"),
    ],
)
def test_real_datasets(tmp_path, dataset, words):
    if not (DATA / dataset).exists():
        pytest.skip(f"{dataset} is not there")
    output = Experiment(tmp_path).run(
        f"data.datasets[0].path={DATA / dataset}", "augment={}", "train.patch_size=auto", verb="check"
    )
    assert words in output and ("is not mirrored" in output) == ("HeadNeck" in dataset)
