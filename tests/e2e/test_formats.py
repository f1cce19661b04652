"""What `trainer inspect` makes of files that other programs wrote, whole and damaged."""

import csv
import shutil
import struct
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.rig.inspection import assert_holds, inspect, refusal
from tests.rig.runs import flip_bit
from tests.rig.scans import save_scan
from tests.rig.writers import save_dicom, save_metaimage, save_nifti2, save_nrrd

CORPUS = Path(__file__).parents[3] / "shared/data"
VOXELS = np.random.default_rng(0).integers(-900, 900, (30, 24, 7)).astype(np.int16)
AFFINE = np.array([[0, -0.75, 0, 11], [0.5, 0, 0, -7], [0, 0, 3, 20], [0, 0, 0, 1]])
WRITERS = {
    "a.nii": save_scan,
    "a.nii.gz": save_scan,
    "two.nii.gz": save_nifti2,
    "a.nrrd": save_nrrd,
    "bzip2.nrrd": lambda *arguments: save_nrrd(*arguments, encoding="bzip2"),
    "a.mha": save_metaimage,
}


def corpus_rows():
    table = CORPUS / "formats-expected.tsv"
    if not table.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the format corpus is not beside the checkout"))]
    rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
    return [pytest.param(row, id=row["path"]) for row in rows]


@pytest.mark.parametrize("row", corpus_rows())
def test_the_corpus_is_read_as_the_formats_own_readers_read_it(row):
    path, remark = CORPUS / row["path"], row["remark"]
    if "not openable alone" in remark:
        refusal(path)
        return
    facts = inspect(path, "--label")
    assert "x".join(map(str, facts["shape"])) == row["shape"]
    for name in ("min", "max", "sum", "weighted_sum"):
        assert facts[name] == pytest.approx(float(row[name]), rel=1e-3 if "depends on decoder" in remark else 1e-6)
    if row["reader"] == "Pillow":
        return
    assert facts["spacing"] == pytest.approx([float(value) for value in row["spacing"].split("x")], rel=1e-4)
    if "do not assert" not in remark:
        assert facts["affine_lps"] == pytest.approx([float(value) for value in row["affine_lps"].split(",")], abs=1e-3)


@pytest.mark.parametrize("name", WRITERS)
def test_a_volume_is_read_under_any_letter_case_and_refused_when_damaged(tmp_path, name):
    WRITERS[name](tmp_path / name, VOXELS, AFFINE)
    path = (tmp_path / name).rename(tmp_path / name.upper())
    assert_holds(inspect(path), VOXELS, AFFINE)
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    refusal(path)
    if name != "a.nii":
        path.write_bytes(whole)
        flip_bit(path)
        refusal(path)


def test_the_named_file_is_read_not_its_neighbour(tmp_path):
    save_scan(tmp_path / "x.nii.gz", VOXELS, AFFINE)
    save_scan(tmp_path / "x.nii", 0 * VOXELS, AFFINE)
    assert_holds(inspect(tmp_path / "x.nii.gz"), VOXELS, AFFINE)


def test_values_that_are_not_finite_are_counted(tmp_path):
    save_scan(tmp_path / "x.nii", np.array([[[1, np.nan], [np.inf, 2]]] * 2, np.float32))
    assert inspect(tmp_path / "x.nii")["not_finite"] == 4


def test_a_sheared_sform_wins_over_the_qform_with_a_warning(tmp_path):
    sheared = AFFINE + np.eye(4, k=2) * [0, 0, 0.4, 0]
    image = nibabel.Nifti1Image(VOXELS, None)
    image.set_qform(np.diag([0.5, 0.75, 3, 1]), 1)
    image.set_sform(sheared, 2)
    nibabel.save(image, tmp_path / "x.nii")
    facts = inspect(tmp_path / "x.nii")
    assert_holds(facts, VOXELS, sheared)
    assert "qform" in facts["log"]


@pytest.mark.parametrize("tilt", [0, 0.8])
def test_a_dicom_series_is_ordered_and_placed_by_its_positions(tmp_path, tilt):
    affine = AFFINE + np.eye(4, k=2) * [0, 0, tilt, 0]
    save_dicom(tmp_path / "series", VOXELS, affine)
    assert_holds(inspect(tmp_path / "series"), VOXELS, affine)


@pytest.mark.parametrize("fault", ["missing slice", "doubled slice", "other series", "cut slice"])
def test_a_dicom_series_that_is_no_one_grid_is_refused(tmp_path, fault):
    save_dicom(tmp_path / "series", VOXELS, AFFINE)
    path = tmp_path / "series/IM004"
    if fault == "missing slice":
        path.unlink()
    elif fault == "cut slice":
        path.write_bytes(path.read_bytes()[:-100])
    elif fault == "doubled slice":
        shutil.copy(path, path.with_name("copy"))
    else:
        file = pydicom.dcmread(path)
        file.SeriesInstanceUID = pydicom.uid.generate_uid()
        file.save_as(path)
    refusal(tmp_path / "series")


def test_half_a_jpeg_is_refused(tmp_path):
    path = tmp_path / "x.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    assert inspect(path)["max"] > 200
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    refusal(path)


def test_a_header_that_claims_too_much_is_refused_without_an_allocation(tmp_path):
    save_scan(tmp_path / "x.nii", VOXELS)
    header = bytearray((tmp_path / "x.nii").read_bytes())
    header[42:48] = struct.pack("<3h", 30000, 30000, 30000)
    (tmp_path / "x.nii").write_bytes(header)
    (tmp_path / "x.nrrd").write_text("NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nencoding: gzip\n\n")
    (tmp_path / "x.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    for path in tmp_path.iterdir():
        assert "voxels" in refusal(path)


def test_a_dicom_slice_without_spacing_gets_a_warning(tmp_path):
    save_dicom(tmp_path / "series", VOXELS, AFFINE)
    assert "PixelSpacing" not in inspect(tmp_path / "series/IM001")["log"]
    file = pydicom.dcmread(tmp_path / "series/IM001")
    del file.PixelSpacing
    file.save_as(tmp_path / "x.dcm")
    assert "PixelSpacing" in inspect(tmp_path / "x.dcm")["log"]


def test_a_header_with_the_wrong_voxel_type_is_refused(tmp_path):
    header = b"NDims = 3\nDimSize = 30 24 7\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "x.mha").write_bytes(header + VOXELS.tobytes())
    assert "2 times" in refusal(tmp_path / "x.mha")
