"""A scan that is unlike the training scans gets its cause instead of a mask, and an ordinary one gets its mask."""

import csv
import json

import nibabel
import numpy as np
import pytest

from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, save_scan

SPACING = np.diag([2.0, 2, 2, 1])


def make_ct(seed):
    """A body in air, with a kidney on each side of x."""
    random = np.random.default_rng(seed)
    grid = np.moveaxis(np.indices((24, 20, 16)), 0, -1)
    label = np.zeros((24, 20, 16), np.uint8)
    for value, x in ((1, 7), (2, 16)):
        label[np.linalg.norm(grid - (x, 10, 8) - random.uniform(-0.5, 0.5, 3), axis=-1) < 3.2] = value
    body = np.linalg.norm((grid[..., :2] - (11.5, 9.5)) / (11, 8), axis=-1) < 1
    tissue = np.select([label == 1, label == 2, grid[..., 2] < 2], [200, 260, -90], 40)  # the lowest slices are fat
    image = np.where(body, tissue, -1000) + random.normal(0, 15, label.shape)
    return image.astype(np.float32), label


def with_cts(folder, affine=SPACING):
    experiment = Experiment(folder)
    training = [{"image": f"images/{number}.nii.gz", "label": f"labels/{number}.nii.gz"} for number in range(10)]
    for number, entry in enumerate(training):
        for path, voxels in zip(entry.values(), make_ct(number), strict=True):
            save_scan(experiment.data / path, voxels, affine)
    labels = {"0": "background", "1": "kidney_left", "2": "kidney_right"}
    description = {"modality": {"0": "CT"}, "labels": labels, "training": training}
    (experiment.data / "dataset.json").write_text(json.dumps(description))
    return experiment


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    experiment = with_cts(tmp_path_factory.mktemp("ct"))
    save_scan(experiment.data / "images/3.nii.gz", make_ct(3)[0] + 1024, SPACING)  # one odd scan changes nothing
    experiment.run("train.steps=1")
    return experiment


def predict(experiment, scan, *flags, code=0):
    output = scan.parent / "masks"
    return run([TRAINER, "predict", "--run", experiment.out, "--input", scan, "--output", output, *flags], code)


CT = make_ct(100)[0]
UNLIKE = {
    "an MR scan": (np.abs(CT + 1000) * 0.6, SPACING, "Hounsfield"),
    "HU + 1024": (CT + 1024, SPACING, "Hounsfield"),
    "HU + 1024 with padding": (np.pad(CT + 1024, 1, constant_values=-2000), SPACING, "Hounsfield"),
    "values from 0 to 1": ((CT - CT.min()) / np.ptp(CT), SPACING, "Hounsfield"),
    "z-scores": ((CT - CT.mean()) / CT.std(), SPACING, "Hounsfield"),
    "spacing in cm": (CT, np.diag([0.2, 0.2, 0.2, 1]), "Check the spacing"),
    "all NaN": (CT * np.nan, SPACING, "NaN"),
}
ORDINARY = {
    "another scanner": (np.where(CT < -900, -3024, CT * 1.1 + 15), SPACING),
    "another contrast phase": (np.where(CT > 100, CT + 400, CT), SPACING),
    "a metal implant": (np.where(CT > 240, 30000, CT), SPACING),
    "a field of view inside the body": (CT[4:20, 6:14], SPACING),
    "a whole body": (np.tile(CT, (1, 1, 8)), SPACING),
    "thick slices": (CT[..., ::4], np.diag([2, 2, 8, 1])),
    "thin slices": (np.repeat(CT, 6, 2), np.diag([2, 2, 1 / 3, 1])),
}


@pytest.mark.parametrize("kind", UNLIKE)
def test_an_unlike_scan_is_bad_unless_forced(trained, tmp_path, kind):
    voxels, affine, cause = UNLIKE[kind]
    save_scan(tmp_path / "scan.nii.gz", voxels.astype(np.float32), affine)
    output = predict(trained, tmp_path / "scan.nii.gz", code=65)
    assert cause in output and "--force" in output and not (tmp_path / "masks/scan.nii.gz").exists()
    predict(trained, tmp_path / "scan.nii.gz", "--force")
    assert (tmp_path / "masks/scan.nii.gz").exists()


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_scan_is_predicted(trained, tmp_path, kind):
    save_scan(tmp_path / "scan.nii.gz", ORDINARY[kind][0].astype(np.float32), ORDINARY[kind][1])
    predict(trained, tmp_path / "scan.nii.gz")
    assert (tmp_path / "masks/scan.nii.gz").exists()


def test_a_model_for_mr_takes_any_scale_but_no_ct(reference, tmp_path):
    save_scan(tmp_path / "mr.nii.gz", load_scan(reference.data / "imagesTr/case_0.nii.gz")[0] * 1000)
    predict(reference, tmp_path / "mr.nii.gz")
    save_scan(tmp_path / "ct.nii.gz", CT)
    assert "not trained on CT" in predict(reference, tmp_path / "ct.nii.gz", code=65)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_scan_without_one_orientation_is_refused_only_by_a_model_with_sides(trained, reference, tmp_path, mirrored):
    for name, voxels in (("ct", CT), ("mr", np.abs(CT))):
        scan = nibabel.Nifti1Image(voxels, None)
        scan.header.set_zooms((2, 2, 2))
        if mirrored:
            scan.set_qform(SPACING, 1)
            scan.set_sform(SPACING @ np.diag([-1, 1, 1, 1]), 1)
        (tmp_path / name).mkdir()
        nibabel.save(scan, tmp_path / name / "scan.nii.gz")
    assert "left and right could be swapped" in predict(trained, tmp_path / "ct/scan.nii.gz", code=65)
    predict(reference, tmp_path / "mr/scan.nii.gz")


def test_no_millilitres_come_from_a_guessed_spacing(reference, tmp_path):
    voxels = load_scan(reference.data / "imagesTr/case_0.nii.gz")[0]
    save_scan(tmp_path / "scans/known.nii.gz", voxels)
    sizes = " ".join(map(str, voxels.shape))
    header = f"NRRD0004\ntype: float\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: raw\n\n"
    (tmp_path / "scans/guessed.nrrd").write_bytes(header.encode() + voxels.tobytes("F"))
    predict(reference, tmp_path / "scans")
    with (tmp_path / "masks/volumes.csv").open(encoding="utf-8-sig") as file:
        rows = {name: cells for name, *cells in csv.reader(file)}
    assert all(float(cell) > 0 for cell in rows["known"]) and not any(rows["guessed"])


def test_a_model_of_the_files_own_axes_reorients_a_scan_to_them(tmp_path):
    experiment = with_cts(tmp_path, np.diag([-2.0, -2, 2, 1]))
    experiment.run("data.orientation=file")
    stored = nibabel.Nifti1Image(CT, np.diag([-2.0, -2, 2, 1]))
    (tmp_path / "scans").mkdir()
    nibabel.save(stored, tmp_path / "scans/lps.nii.gz")
    nibabel.save(stored.as_reoriented([[2, -1], [0, -1], [1, 1]]), tmp_path / "scans/turned.nii.gz")
    masks = experiment.predict(tmp_path / "scans")
    lps, turned = (nibabel.as_closest_canonical(nibabel.load(masks / f"{name}.nii.gz")) for name in ("lps", "turned"))
    assert np.asarray(lps.dataobj).any() and np.array_equal(lps.dataobj, turned.dataobj)


def test_scans_in_subfolders_are_predicted(trained, tmp_path):
    for name in ("data/first.nii.gz", "data/site b/2026/second.nii.gz", "masked/third.nii.gz"):
        save_scan(tmp_path / "scans" / name, CT, SPACING)
    predict(trained, tmp_path / "scans")
    assert len(list((tmp_path / "masks").rglob("*.nii.gz"))) == 3
    save_scan(tmp_path / "scans/GT/first.nii.gz", make_ct(100)[1], SPACING)
    assert "a folder of masks" in predict(trained, tmp_path / "scans", code=65)


def test_a_ct_by_another_name_is_normalised_as_ct(tmp_path):
    experiment = with_cts(tmp_path)
    (experiment.data / "dataset.json").write_text(
        (experiment.data / "dataset.json").read_text().replace("CT", "venous")
    )
    experiment.run("train.steps=1")
    assert '"normalization": "ct"' in (experiment.out / "manifest.json").read_text()
