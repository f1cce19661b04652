"""Cropping, normalisation and 2D slices, seen in the cache and in the masks that come out."""

import numpy as np
import pytest
import yaml
from scipy import ndimage

from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, make_case, read_tensors, save_scan

MARGINS = ((3, 9), (7, 2), (0, 11))


def padded_experiment(folder, modality, outside, spacing=(1, 1, 1), margins=MARGINS):
    """Scans of 18 voxels a side, with a hole of the value `outside` and uneven margins of it."""
    experiment = Experiment(folder)
    experiment.settings = [f"data.datasets[0].modality={modality}", "model.features=[8, 16]"]
    for number in range(10):
        image, label = (voxels[:18, :18, :18] for voxels in make_case(number))
        image = image - image.min() + 1
        image[1, 1, 1] = outside
        affine = np.diag([*spacing, 1])
        save_scan(experiment.data / f"images/{number}.nii.gz", np.pad(image, margins, constant_values=outside), affine)
        save_scan(experiment.data / f"labels/{number}.nii.gz", np.pad(label, margins), affine)
    return experiment


def resolved(experiment):
    return yaml.safe_load((experiment.out / "config.yaml").read_text())


def prepared_images(experiment):
    tensors = [read_tensors(path)["image"] for path in (experiment.out / "cache/cases").iterdir()]
    return [np.frombuffer(voxels, np.float32).reshape(shape)[0].T for shape, voxels in tensors]


def is_prepared(experiment, expected):
    return any(np.allclose(image, expected, atol=1e-4) for image in prepared_images(experiment))


def assert_predicts_as_it_validated(experiment):
    assert experiment.summary()["mean_dice"] > 0.5
    masks = experiment.predict(experiment.data / "images")
    for case in experiment.cases("validation"):
        validated = load_scan(experiment.out / f"validation/data/{case}.nii.gz")[0]
        assert np.array_equal(load_scan(masks / f"{case}.nii.gz")[0], validated)
    assert experiment.evaluate(experiment.data / "labels", masks)["mean_dice"] > 0.5


@pytest.mark.parametrize(("modality", "outside", "crop"), [("MRI", 0, "nonzero"), ("CT", -1000, "body")])
def test_an_empty_border_is_cropped_and_the_masks_are_on_the_scans_own_grid(tmp_path, modality, outside, crop):
    experiment = padded_experiment(tmp_path, modality, outside)
    experiment.run()
    assert resolved(experiment)["data"]["crop"] == crop
    assert {image.shape for image in prepared_images(experiment)} == {(18, 18, 18)}
    assert_predicts_as_it_validated(experiment)
    run([TRAINER, "report", experiment.out])
    assert (experiment.out / "report.html").read_text().count("data:image/png") == 2


def test_a_body_that_is_smaller_than_the_patch_is_predicted_as_if_air_surrounded_it(tmp_path):
    experiment = padded_experiment(tmp_path, "CT", -1000)
    experiment.run()
    short = np.pad(load_scan(experiment.data / "images/0.nii.gz")[0][4:20, 8:24, 4:12], 6, constant_values=-1000)
    save_scan(tmp_path / "scans/short.nii.gz", short)
    short[6, 6, 2] = short[6, 6, 17] = -400  # The crop now keeps a whole patch, and clipping makes these air again.
    save_scan(tmp_path / "scans/in_air.nii.gz", short)
    masks = experiment.predict(tmp_path / "scans", "--force")
    padded, in_air = (load_scan(masks / f"{name}.nii.gz")[0][..., 6:14] for name in ("short", "in_air"))
    assert padded.any() and np.array_equal(padded, in_air)


def test_z_scores_leave_out_the_zeros_around_a_scan_but_not_those_inside_it(tmp_path):
    experiment = padded_experiment(tmp_path, "MRI", 0)
    image, affine = load_scan(experiment.data / "images/0.nii.gz")
    image[15:, :12, :6] = 0  # a corner of what the crop keeps
    save_scan(experiment.data / "images/0.nii.gz", image, affine)
    experiment.run("train.steps=1")
    kept = image[3:21, 7:25, :18].astype(float)
    inside = ndimage.binary_fill_holes(kept != 0)
    assert inside[1, 1, 1] and not inside.all()
    assert is_prepared(experiment, inside * (kept - kept[inside].mean()) / kept[inside].std())


def test_nothing_is_cropped_if_that_would_cut_off_a_label(tmp_path):
    experiment = padded_experiment(tmp_path, "CT", -1000)
    label, affine = load_scan(experiment.data / "labels/4.nii.gz")
    label[0, 0, 0] = 1
    save_scan(experiment.data / "labels/4.nii.gz", label, affine)
    experiment.run("train.steps=1")
    assert resolved(experiment)["data"]["crop"] == "nonzero_box"  # which is the whole of a CT


@pytest.mark.parametrize(
    ("modality", "settings", "expected"),
    [
        ("MRI", ["data.normalization=zscore"], lambda x: (x - x.mean()) / x.std()),
        ("rescale_to_0_1", [], lambda x: (x - x.min()) / np.ptp(x)),
        ("rgb_to_0_1", [], lambda x: x / 255),
        ("noNorm", [], lambda x: x),
    ],
)
def test_each_of_nnunets_normalisations(tmp_path, modality, settings, expected):
    experiment = padded_experiment(tmp_path, modality, 0 if settings else 0.5)
    for path in (experiment.data / "images").iterdir():
        image, affine = load_scan(path)
        save_scan(path, image * (200 / image.max()), affine)
    experiment.run("train.steps=1", *settings)
    assert is_prepared(experiment, expected(load_scan(experiment.data / "images/0.nii.gz")[0].astype(float)))


def test_rgb_normalisation_refuses_values_beyond_eight_bits(tmp_path):
    experiment = padded_experiment(tmp_path, "rgb_to_0_1", 4000)
    assert "to 4000, but the normalisation rgb_to_0_1 is for 0 to 255" in experiment.run(code=65)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_2d_network_learns_from_the_thick_slices_of_volumes(tmp_path, axis):
    experiment = padded_experiment(tmp_path, "MRI", 1, np.roll([4, 1, 1], axis), ((0, 1), (0, 2), (0, 3)))
    image, affine = load_scan(experiment.data / "images/0.nii.gz")
    affine[axis, axis] = 6
    save_scan(experiment.data / "images/0.nii.gz", image, affine)
    save_scan(experiment.data / "labels/0.nii.gz", load_scan(experiment.data / "labels/0.nii.gz")[0], affine)
    experiment.run(
        "data.slice_axis=auto", "train.patch_size=[16, 12]", "train.batch_size=8", "train.gradient_accumulation=1"
    )
    config = resolved(experiment)
    assert [config["data"]["slice_axis"]] == config["augment"]["rotate_axes"] == ["xyz"[axis]]
    assert read_tensors(experiment.out / "model.safetensors")["decoder.transpconvs.0.weight"][0] == [16, 8, 2, 2]
    assert {image.shape for image in prepared_images(experiment)} == {(19, 20, 21)}, "no slice is interpolated"
    assert_predicts_as_it_validated(experiment)


def test_fine_tuning_does_not_crop_for_a_model_that_learnt_on_whole_scans(tmp_path):
    experiment = padded_experiment(tmp_path, "MRI", 0)
    experiment.run("train.steps=1", "output=first", "data.crop=none")
    experiment.run("train.steps=1", "init_from=first")
    assert resolved(experiment)["data"]["crop"] == "none"


def test_slices_are_not_tilted_out_of_their_plane(tmp_path):
    experiment = padded_experiment(tmp_path, "MRI", 0)
    output = experiment.run("data.slice_axis=y", "train.patch_size=[16, 16]", "augment.rotate_axes=[x, z]", code=78)
    assert "whose patches rotate about y alone" in output
