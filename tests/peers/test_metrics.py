"""Our scores against MONAI's. ci/full runs this where MONAI is installed."""

import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage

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
            assert ours["cases"][name]["classes"][str(value)] == pytest.approx(expected, rel=1e-5)
