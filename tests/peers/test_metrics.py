"""Our scores against MONAI's and scikit-learn's."""

import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage
from sklearn.metrics import average_precision_score, top_k_accuracy_score

from tests.rig.images_2d import classifying, read_predictions, save_image, tinted
from tests.rig.runs import Experiment
from tests.rig.scans import save_scan


@pytest.mark.parametrize(("spacing", "tolerance"), [((1, 1, 1), 1), ((0.75, 0.5, 3.0), 2.1), ((2.0, 1.25, 1.0), 0)])
def test_dice_surface_dice_and_hd95_are_monais(tmp_path, spacing, tolerance):
    masks = {}
    for seed in range(6):
        shared, own = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 41, 33, 19)), (0, 3, 3, 2))
        fields = shared / shared.std(), (shared + seed / 3 * own) / shared.std()
        masks[str(seed)] = [np.digitize(field, [0.5, 1.5]).astype(np.uint8) for field in fields]
        for folder, mask in zip(("truth", "prediction"), masks[str(seed)], strict=True):
            save_scan(tmp_path / folder / f"{seed}.nii.gz", mask, np.diag([*spacing, 1]))
    ours = Experiment(tmp_path).evaluate(tmp_path / "truth", tmp_path / "prediction", "--tolerance", str(tolerance))
    for name, pair in masks.items():
        for value in (1, 2):
            truth, prediction = (torch.from_numpy(mask == value)[None, None] for mask in pair)
            theirs = {
                "dice": metrics.compute_dice(prediction, truth),
                "surface_dice": metrics.compute_surface_dice(prediction, truth, [tolerance], True, spacing=spacing),
                "hd95": metrics.compute_hausdorff_distance(prediction, truth, True, percentile=95, spacing=spacing),
            }
            expected = {metric: figure.item() for metric, figure in theirs.items()}
            own = ours["cases"][name]["classes"][str(value)]
            assert {metric: own[metric] for metric in expected} == pytest.approx(expected, rel=1e-5)


def test_a_2d_images_surface_is_its_outline_as_in_monai(tmp_path):
    fields = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 61, 43)), (0, 4, 4))
    truth, prediction = fields[0] > 0, fields[0] + fields[1] / 2 > 0
    for folder, mask in (("truth", truth), ("prediction", prediction)):
        save_image(tmp_path / folder / "a.png", mask)
    ours = Experiment(tmp_path).evaluate(tmp_path / "truth", tmp_path / "prediction")["classes"]["1"]
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, truth)]
    assert ours["surface_dice"] == pytest.approx(metrics.compute_surface_dice(*pair, [1], True).item())
    assert ours["hd95"] == pytest.approx(metrics.compute_hausdorff_distance(*pair, True, percentile=95).item())


def test_top_k_and_mean_average_precision_are_scikit_learns(tmp_path):
    experiment = classifying(tmp_path)
    for number in range(80):
        save_image(experiment.data / f"{number % 8}/{number}.png", tinted(number, ["red"] * (number % 2)))
    experiment.run("train.steps=10", "data.fold=all", "train.precision=fp32")
    rows = read_predictions(experiment.out / "validation")
    truth = [int(name.split("/")[2]) for name in rows]
    scores = [[float(row[f"score:{index}"]) for index in range(8)] for row in rows.values()]
    ours = experiment.summary()
    assert [ours["top1"], ours["top5"]] == [top_k_accuracy_score(truth, scores, k=k) for k in (1, 5)]
    assert ours["map"] == pytest.approx(average_precision_score(np.eye(8)[truth], scores), abs=1e-6)
    assert 0 < ours["top1"] < ours["top5"]
