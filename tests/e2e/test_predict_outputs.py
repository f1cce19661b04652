"""What predict writes besides masks, and how ranks share a folder of scans."""

import csv
import os
import shutil

import nibabel
import numpy as np
from PIL import Image

from tests.rig.processes import INIT, TRAINER
from tests.rig.runs import run
from tests.rig.scans import load_scan, make_case, save_scan

SHEARED = np.array([[0, 1.1, 0.3, 5], [-0.9, 0, 0, 6], [0, 0, 1.2, 7], [0, 0, 0, 1]])


def predict(model, source, target, *flags, code=0, before=()):
    return run([*before, TRAINER, "predict", "--run", model, "--input", source, "--output", target, *flags], code)


def volumes_in(folder):
    return list(csv.DictReader((folder / "volumes.csv").read_text("utf-8-sig").splitlines()))


def test_probability_maps_lie_on_the_scans_grid_and_agree_with_the_mask(experiment):
    experiment.run("data.crop=nonzero_box", "train.steps=60", "validation.largest_component=[]")
    save_scan(experiment.folder / "a.nii.gz", np.pad(make_case(100)[0], 3), SHEARED)
    masks = experiment.predict(experiment.folder / "a.nii.gz", "--probabilities")
    maps = [nibabel.load(masks / f"probabilities/a/{name}.nii.gz") for name in ("0_background", "1_bright", "3_dark")]
    assert all(np.allclose(each.affine, SHEARED) for each in maps)
    probabilities = np.stack([each.get_fdata() for each in maps])
    assert np.allclose(probabilities.sum(0), 1, atol=1e-4) and probabilities.max() <= 1
    assert probabilities[0, 0, 0, 0] > 0.9999
    mask = load_scan(masks / "a.nii.gz")[0]
    assert (np.array([0, 1, 3])[probabilities.argmax(0)] == mask).mean() > 0.9999 and mask.any()


def test_volumes_are_in_millilitres_and_case_names_stay_text(reference, tmp_path):
    names = {"007": "'007", "1-2": "'1-2", "=SUM(A1)": "'=SUM(A1)", "MAR1": "'MAR1", "a,b": "a,b", "肝": "肝"}
    for name in names:
        save_scan(tmp_path / f"in/{name}.nii.gz", make_case(100)[0], SHEARED)
    predict(reference.out, tmp_path / "in", tmp_path / "masks")
    rows = volumes_in(tmp_path / "masks")
    assert [row["case"] for row in rows] == list(names.values())
    mask = load_scan(tmp_path / "masks/007.nii.gz")[0]
    for column, value in (("bright_ml", 1), ("dark_ml", 3)):
        expected = (mask == value).sum() * abs(np.linalg.det(SHEARED)) / 1000
        assert expected > 0 and np.isclose(float(rows[0][column]), expected)


def test_a_later_call_adds_previews_and_cases_and_leaves_a_corrected_mask(reference, tmp_path):
    images = reference.data / "imagesTr"
    predict(reference.out, images / "case_0.nii.gz", tmp_path)
    shutil.copy(reference.data / "labelsTr/case_0.nii.gz", tmp_path)
    predict(reference.out, images, tmp_path, "--preview")
    assert (tmp_path / "case_0.nii.gz").read_bytes() == (reference.data / "labelsTr/case_0.nii.gz").read_bytes()
    assert len(volumes_in(tmp_path)) == len(list((tmp_path / "previews").iterdir())) == 10
    pixels = np.asarray(Image.open(tmp_path / "previews/case_0.png"), int)
    assert 0.02 < (pixels[..., 0] != pixels[..., 2]).mean() < 0.5
    assert not (tmp_path / ".prepared").exists()


def test_a_scan_without_a_name_is_refused(reference, tmp_path):
    scan = shutil.copy(reference.data / "imagesTr/case_0.nii.gz", tmp_path / ".._0000.nii.gz")
    assert "has no name" in predict(reference.out, scan, tmp_path / "masks", code=65)


def test_ranks_share_the_scans_and_give_the_same_files(reference, tmp_path):
    source = shutil.copytree(reference.data / "imagesTr", tmp_path / "in")
    os.truncate(source / "case_3.nii.gz", 500)
    predict(reference.out, source, tmp_path / "one", code=65)
    log = predict(reference.out, source, tmp_path / "two", code=65, before=[INIT, "--procs", "2", "--"])
    assert "case 5/5" in log and "1 of 10 scans have no mask, for the causes above: case_3" in log
    files = [{path.name: path.read_bytes() for path in (tmp_path / name).glob("[!.]*")} for name in ("one", "two")]
    assert files[0] == files[1] and len(files[0]) == 10


def test_a_scan_that_does_not_fit_on_the_device_gives_the_same_masks(experiment, reference):
    for part in ("imagesTr", "labelsTr"):
        path = experiment.data / f"{part}/{reference.cases('validation')[0]}.nii.gz"
        save_scan(path, np.tile(load_scan(path)[0][..., :16], (24, 24, 1)))
    settings = ["train.steps=30", "train.precision=fp32"]
    experiment.run(*settings, "output=roomy")
    assert "summed in host memory, 32 windows at a time" in experiment.run(*settings, "device_memory_limit=30M")
    for mask in (experiment.out / "validation/data").iterdir():
        assert mask.read_bytes() == (experiment.folder / "roomy/validation/data" / mask.name).read_bytes()
