"""Lesion-wise metrics against MONAI's counts and BraTS 2023's rules, and clDice against scikit-image's skeletons."""

import numpy as np
import pytest
import torch
from monai.metrics import compute_panoptic_quality
from scipy import ndimage
from skimage.morphology import skeletonize

from tests.rig.images_2d import save_image
from tests.rig.runs import Experiment
from tests.rig.scans import save_scan

CORNERS = np.ones((3, 3, 3))


def evaluate(folder, pairs, affine=None):
    """The arrays are indexed by x, y and z."""
    for name, pair in enumerate(pairs):
        for side, mask in zip(("truth", "prediction"), pair, strict=True):
            if mask.ndim == 2:
                save_image(folder / side / f"{name}.png", mask.T)
            else:
                save_scan(folder / side / f"{name}.nii.gz", mask.astype(np.uint8), affine)
    summary = Experiment(folder).evaluate(folder / "truth", folder / "prediction")
    return summary, [summary["cases"][str(name)]["classes"].get("1") for name in range(len(pairs))]


def fields(seed, shape, sigma):
    first, second = (
        ndimage.gaussian_filter(each, sigma) for each in np.random.default_rng(seed).normal(size=(2, *shape))
    )
    return first / first.std(), (first + second / 2) / first.std()


def by_the_rules_of_brats(truth, prediction, voxel_volume):
    grown, count = ndimage.label(ndimage.binary_dilation(truth, ndimage.generate_binary_structure(3, 2)), CORNERS)
    guesses, guess_count = ndimage.label(prediction, CORNERS)
    dice, found = [], 0
    for number in range(1, count + 1):
        lesion = truth & (grown == number)
        matched = prediction & np.isin(guesses, guesses[grown == number])
        if lesion.sum() > 2 or lesion.sum() * voxel_volume > 2:
            dice.append(2 * (lesion & matched).sum() / (lesion.sum() + matched.sum()))
            found += matched.any()
    false = guess_count - len(np.unique(guesses[prediction & (grown > 0)]))
    return {"found": found, "missed": len(dice) - found, "false": false, "dice": sum(dice) / (len(dice) + false)}


@pytest.mark.parametrize("side", [1, 1.5])
def test_crowded_lesions_are_matched_by_the_rules_of_brats(tmp_path, side):
    pairs = [[field > 2.2 for field in fields(seed, (37, 29, 23), 0.8 + seed / 8)] for seed in range(12)]
    _, ours = evaluate(tmp_path, pairs, np.diag([side, side, side, 1]))
    for own, pair in zip(ours, pairs, strict=True):
        expected = by_the_rules_of_brats(*pair, side**3)
        assert {key: own["lesions"][key] for key in expected} == pytest.approx(expected)
    assert all(sum(own["lesions"][key] for own in ours) > 10 for key in ("found", "missed", "false"))


def test_the_counts_of_separate_lesions_are_monais(tmp_path):
    random = np.random.default_rng(0)
    pairs = np.zeros((8, 2, 40, 40, 10), bool)
    for case, side, x, y in np.argwhere(random.random((8, 2, 4, 4)) < 0.4):
        left, top = 10 * np.array([x, y]) + random.integers(1, 4, 2)
        pairs[case, side, left : left + 4, top : top + 4, 3:7] = True
    pairs[:3, 0] = pairs[0, 1] = False  # three healthy cases, of which two are marked
    summary, _ = evaluate(tmp_path, pairs)
    numbered = [[torch.from_numpy(ndimage.label(mask)[0].reshape(40, -1)) for mask in pair[::-1]] for pair in pairs[3:]]
    counts = [
        compute_panoptic_quality(*pair, match_iou_threshold=0.01, output_confusion_matrix=True) for pair in numbered
    ]
    found, false, missed, _ = torch.stack(counts).sum(0).tolist()
    false += sum(ndimage.label(prediction)[1] for _, prediction in pairs[:3])
    expected = {
        "healthy_cases": 3,
        "lesions": found + missed,
        "healthy_marked": 2 / 3,
        "dice_where_present": np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs[3:]]),
        "sensitivity": found / (found + missed),
        "false_per_scan": false / 8,
        "f1": 2 * found / (2 * found + missed + false),
        "dice": np.mean([by_the_rules_of_brats(*pair, 1)["dice"] for pair in pairs[1:]]),
    }
    assert summary["classes"]["1"]["lesions"] == pytest.approx(expected)


def cl_dice(truth, prediction):
    """As Shit et al. define it."""
    true_line, predicted_line = (skeletonize(mask.T, method="lee").T > 0 for mask in (truth, prediction))
    sensitivity, precision = prediction[true_line].mean(), truth[predicted_line].mean()
    return 2 * sensitivity * precision / (sensitivity + precision)


@pytest.mark.parametrize("shape", [(91, 73), (41, 33, 29)])
def test_cl_dice_is_that_of_scikit_images_skeletons(tmp_path, shape):
    pairs = [[abs(field) < 0.1 + seed / 12 for field in fields(seed, shape, 3)] for seed in range(5)]
    summary, ours = evaluate(tmp_path, pairs)
    expected = [cl_dice(*pair) for pair in pairs]
    assert [own["cl_dice"] for own in ours] == pytest.approx(expected)
    assert summary["classes"]["1"]["cl_dice"] == pytest.approx(np.mean(expected))


def test_cl_dice_does_not_depend_on_how_the_axes_are_stored(tmp_path):
    pair = [abs(field) < 0.3 for field in fields(0, (31, 27, 23), 3)]
    turned = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    _, (own,) = evaluate(tmp_path, [[mask.transpose(1, 2, 0)[::-1] for mask in pair]], turned)
    assert own["cl_dice"] == pytest.approx(cl_dice(*pair))


def test_a_ball_in_every_case_gets_neither_kind_of_metric(tmp_path):
    radii = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0)
    summary, _ = evaluate(tmp_path, [[radii < 8, radii < 7]] * 2)
    assert not {"lesions", "cl_dice"} & summary["classes"]["1"].keys()
