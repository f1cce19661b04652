"""`evaluate` gives the same metrics for the same masks, however they are stored."""

import itertools

import numpy as np
import pytest

from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import save_scan
from tests.rig.writers import moved, save_nrrd, save_segments

AFFINE = np.diag([0.5, 0.8, 2, 1])
TRUTH, PREDICTION = np.zeros((2, 20, 18, 6), np.uint8)
TRUTH[3:11, 4:12, 1:4], PREDICTION[5:15, 3:10, 2:5] = 1, 1


def evaluate(folder, *flags):
    return Experiment(folder).evaluate(folder / "truth", folder / "prediction", *flags)


def save_pair(folder, truth, prediction, affine=AFFINE, name="a"):
    save_scan(folder / f"truth/{name}.nii.gz", truth, affine)
    save_scan(folder / f"prediction/{name}.nii.gz", prediction, affine)


def test_a_flat_scan_has_the_same_metrics_along_any_axis(tmp_path):
    for order in itertools.permutations(range(3)):
        truth, prediction = (mask[..., 2:3].transpose(order) for mask in (TRUTH, PREDICTION))
        save_pair(tmp_path, truth, prediction, np.diag([*AFFINE.diagonal()[list(order)], 1]), "".join(map(str, order)))
    cases = {name: case["classes"]["1"] for name, case in evaluate(tmp_path)["cases"].items()}
    assert cases["012"]["cl_dice"] == cases["021"]["cl_dice"] == cases["201"]["cl_dice"]  # which turn the plane alike
    first, *others = ([case[metric] for metric in ("dice", "surface_dice", "hd95")] for case in cases.values())
    assert others == [pytest.approx(first)] * 5 and first[2] > 1


@pytest.mark.parametrize("cropped", [["truth"], ["prediction"], ["truth", "prediction"]])
def test_masks_that_slicer_cropped_have_the_metrics_of_whole_ones(tmp_path, cropped):
    save_pair(tmp_path, TRUTH, PREDICTION)
    whole = evaluate(tmp_path)["cases"]
    for name, mask in {"truth": TRUTH, "prediction": PREDICTION}.items():
        if name in cropped:
            (tmp_path / name / "a.nii.gz").unlink()
            low, high = np.argwhere(mask).min(0), np.argwhere(mask).max(0) + 1
            save_segments(tmp_path / name / "a.seg.nrrd", mask[*map(slice, low, high)], moved(AFFINE, low), {1: "a"})
    assert evaluate(tmp_path)["cases"] == whole


def test_an_empty_segmentation_misses_by_the_diagonal_of_its_scan(tmp_path):
    save_segments(tmp_path / "truth/a.seg.nrrd", TRUTH[3:11], moved(AFFINE, [3, 0, 0]), {1: "a"})
    save_segments(tmp_path / "prediction/a.seg.nrrd", np.zeros((1, 1, 1)), np.eye(4), {1: "a"})
    save_scan(tmp_path / "images/a_0000.nii.gz", TRUTH, AFFINE)
    scores = evaluate(tmp_path, "--images", tmp_path / "images")["classes"]["1"]
    assert (scores["dice"], scores["misses"], scores["hd95"]) == (0, 1, pytest.approx(np.linalg.norm([10, 14.4, 12])))


def test_255_and_1_are_one_class_and_other_values_are_named(tmp_path):
    for folder, white in [("same", 1), ("white", 255), ("other", 7)]:
        save_pair(tmp_path / folder, white * TRUTH, PREDICTION)
        save_pair(tmp_path / folder, white * TRUTH, 0 * PREDICTION, name="missed")
        save_pair(tmp_path / folder, 0 * TRUTH, PREDICTION, name="healthy")
    assert evaluate(tmp_path / "white") == evaluate(tmp_path / "same")
    command = [TRAINER, "evaluate", "--truth", "truth", "--prediction", "prediction"]
    assert "both count as class 1" in run(command, cwd=tmp_path / "white")
    assert "the values 7, but the predictions 1" in run(command, cwd=tmp_path / "other")


def test_a_case_is_healthy_if_its_truth_names_the_structure_and_leaves_it_empty(tmp_path):
    def save(path, names, has_tumour):
        fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
        for layer, name in enumerate(names):
            own = {"ID": name, "Name": name, "Layer": str(layer), "LabelValue": "1"}
            fields |= {f"Segment{layer}_{key}": text for key, text in own.items()}
        path.parent.mkdir(exist_ok=True)
        save_nrrd(path, np.stack([TRUTH, PREDICTION * has_tumour], 3), AFFINE, **fields)

    for case in range(5):
        save(tmp_path / f"truth/{case}.seg.nrrd", ["liver", "tumour" if case < 4 else "cyst"], case == 0)
        save(tmp_path / f"prediction/{case}.seg.nrrd", ["liver", "tumour"], case < 2)
    (tumour,) = (each["lesions"] for each in evaluate(tmp_path)["classes"].values() if each["name"] == "tumour")
    assert (tumour["healthy_cases"], tumour["healthy_marked"], tumour["false_per_scan"]) == (3, 1 / 3, 1 / 4)
