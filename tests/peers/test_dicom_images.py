"""DICOM as archives export it, beside pydicom and SimpleITK; and our masks in their readers."""

import shutil

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK

from tests.rig.inspection import assert_holds, inspect, refusal, weighted_sum
from tests.rig.runs import Experiment
from tests.rig.scans import make_case, save_scan, write_dataset
from tests.rig.writers import save_dicom, save_metaimage, save_nifti2, save_nrrd

VOXELS = np.random.default_rng(0).integers(-900, 900, (30, 24, 7)).astype(np.int16)
AFFINE = np.array([[0, -0.75, 0, 11], [0.5, 0, 0, -7], [0, 0, 3, 20], [0, 0, 0, 1]])


def test_a_secondary_capture_keeps_its_geometry(tmp_path):
    save_dicom(tmp_path / "a", VOXELS, AFFINE, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    assert_holds(inspect(tmp_path / "a"), VOXELS, AFFINE)


def test_each_frame_of_an_enhanced_file_has_its_own_position_and_rescale(tmp_path):
    slices = save_dicom(tmp_path / "a", VOXELS, AFFINE)
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.EnhancedCTImageStorage, pydicom.uid.generate_uid()
    order = [3, 0, 6, 1, 2, 5, 4]
    file.set_pixel_data(np.stack([(VOXELS[:, :, z].T + 1000 + z) * 2 for z in order]).astype("u2"), "MONOCHROME2", 16)
    shared = pydicom.Dataset()
    shared.PixelMeasuresSequence = highdicom.PixelMeasuresSequence(slices[0].PixelSpacing, 3)
    shared.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", slices[0].ImageOrientationPatient)
    file.SharedFunctionalGroupsSequence = [shared]
    file.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in order]
    for z, groups in zip(order, file.PerFrameFunctionalGroupsSequence, strict=True):
        groups.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", slices[z].ImagePositionPatient)
        groups.PixelValueTransformationSequence = [rescale := pydicom.Dataset()]
        rescale.RescaleSlope, rescale.RescaleIntercept = 0.5, -1000 - z
    file.save_as(tmp_path / "volume.dcm", enforce_file_format=True)
    assert_holds(inspect(tmp_path / "volume.dcm"), VOXELS, AFFINE)

    del file.PerFrameFunctionalGroupsSequence
    file.save_as(tmp_path / "cine.dcm", enforce_file_format=True)
    assert "holds 7 frames" in refusal(tmp_path / "cine.dcm")


@pytest.mark.parametrize("colours", ["MONOCHROME1", "MONOCHROME2"])
def test_an_x_ray_is_read_as_simpleitk_reads_it(tmp_path, colours):
    file = pydicom.Dataset()
    file.SOPClassUID, file.Modality = pydicom.uid.DigitalXRayImageStorageForPresentation, "DX"
    file.ImagerPixelSpacing = [0.14, 0.2]
    file.set_pixel_data((VOXELS[:, :, 0] + 900).astype("u2"), colours, 12)
    file.save_as(tmp_path / "x.dcm", enforce_file_format=True)
    theirs, ours = SimpleITK.ReadImage(tmp_path / "x.dcm"), inspect(tmp_path / "x.dcm")
    assert ours["weighted_sum"] == weighted_sum(SimpleITK.GetArrayFromImage(theirs))
    assert ours["spacing"] == pytest.approx(theirs.GetSpacing()[:2]) and "assumed" not in ours["log"]
    assert ("inverted" in ours["log"]) == (colours == "MONOCHROME1")


def test_nested_folders_a_localiser_and_a_choice_of_series(tmp_path):
    study = tmp_path / "patient/study"
    first = save_dicom(study / "a", VOXELS, AFFINE, SeriesNumber=2, SeriesDescription="Arterial")[0]
    scout = {"SeriesInstanceUID": first.SeriesInstanceUID, "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    save_dicom(tmp_path / "scout", VOXELS[:9, :, :1], AFFINE[[2, 1, 0, 3]], **scout)
    shutil.move(tmp_path / "scout/IM001", study / "a/IM999")
    assert_holds(facts := inspect(tmp_path / "patient"), VOXELS, AFFINE)
    assert "IM999: is a localiser" in facts["log"]

    shutil.copytree(study / "a", study / "a/backup")
    assert_holds(facts := inspect(tmp_path / "patient"), VOXELS, AFFINE)
    assert "are copies of others" in facts["log"]

    save_dicom(study / "b", -VOXELS, AFFINE, SeriesNumber=3, SeriesDescription="Venous")
    assert 'series 2 (CT, "Arterial", 7 files), series 3 (CT, "Venous", 7 files)' in refusal(tmp_path / "patient")
    assert_holds(inspect(tmp_path / "patient", "--series", "venous"), -VOXELS, AFFINE)
    assert_holds(inspect(tmp_path / "patient", "--series", "2"), VOXELS, AFFINE)
    assert "has no series 9" in refusal(tmp_path / "patient", "--series", "9")


def save_with_directions_only(path, voxels, affine):
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    scan = nibabel.Nifti1Image(voxels, affine / [*spacing, 1])
    scan.header["pixdim"][1:4] = spacing
    nibabel.save(scan, path)


def test_an_sform_of_directions_alone_takes_its_spacing_from_pixdim(tmp_path):
    save_with_directions_only(tmp_path / "a.nii", VOXELS, AFFINE)
    assert_holds(facts := inspect(tmp_path / "a.nii"), VOXELS, AFFINE)
    assert "pixdim is used" in facts["log"]
    assert SimpleITK.ReadImage(tmp_path / "a.nii").GetSpacing() == pytest.approx(facts["spacing"])


def assert_same_grid(*images):
    first, *others = ([*each.GetSize(), *each.GetSpacing(), *each.GetOrigin(), *each.GetDirection()] for each in images)
    assert others == [pytest.approx(first, abs=1e-4)] * len(others)


def test_every_mask_opens_on_its_scans_grid(tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    experiment.run("train.steps=30")
    voxels, affine = make_case(0)[0].astype(np.int16), AFFINE * [2, 4 / 3, 1 / 3, 1]
    tilted = affine + np.array([[0, 0, 0.3, 0], *np.zeros((3, 4))])
    (scans := tmp_path / "scans").mkdir()
    save_scan(scans / "plain.nii", voxels, affine)
    save_scan(scans / "sheared.nii.gz", voxels, tilted)
    save_nifti2(scans / "two.nii.gz", voxels, affine)
    save_with_directions_only(scans / "directions.nii", voxels, affine * [1.2, 1.2, 1.2, 1])
    save_nrrd(scans / "n.nrrd", voxels, affine)
    save_metaimage(scans / "m.mha", voxels, affine)
    save_dicom(scans / "tilted", voxels, tilted)

    masks = experiment.predict(scans).rename(tmp_path / "nifti")
    opened = {path.name[:-7]: SimpleITK.ReadImage(path) for path in masks.glob("*.nii.gz")}
    series = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(scans / "tilted"))
    assert_same_grid(series, opened["tilted"], opened["sheared"])
    assert_same_grid(SimpleITK.ReadImage(scans / "plain.nii"), opened["two"])
    for name in ("tilted", "sheared"):
        assert nibabel.load(masks / f"{name}.nii.gz").affine == pytest.approx(tilted, abs=1e-4)

    same = experiment.predict(scans, "--format", "same")
    assert (same / "tilted.dcm").exists() and len((same / "volumes.csv").read_text().splitlines()) == 8
    for name in ("plain.nii", "directions.nii", "n.nrrd", "m.mha"):
        mask, usual = SimpleITK.ReadImage(same / name), opened[name.partition(".")[0]]
        assert_same_grid(SimpleITK.ReadImage(scans / name), mask, usual)
        assert np.array_equal(SimpleITK.GetArrayFromImage(mask), SimpleITK.GetArrayFromImage(usual))
