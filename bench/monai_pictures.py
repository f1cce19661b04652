"""Trains MONAI's DynUNet in 2D on an ultrasound run's split, with its resolution, network size, steps and optimiser.

Usage: python -m bench.monai_pictures RUN_FOLDER
"""

import sys
from typing import Any

import numpy as np
import torch
from monai import data, inferers, metrics, transforms, utils
from PIL import Image

from bench.monai_unet import BOTH, Learner
from bench.pytorch_side import adopt
from tests.rig.images_2d import ULTRASOUND


def cases(manifest: Any, role: str) -> list[dict[str, Any]]:
    scale = 1 / manifest["plan"]["preprocessing"]["spacing"][0]
    loaded = []
    for name in [f"{case['id']}.png" for case in manifest["cases"] if case["role"] == role]:
        image = torch.tensor(np.array(Image.open(ULTRASOUND / "images" / name).convert("RGB"))).permute(2, 0, 1)
        truth = torch.tensor(np.array(Image.open(ULTRASOUND / "masks" / name)))[None]
        size = [round(side * scale) for side in truth.shape[1:]]
        image = transforms.Resize(size)(transforms.NormalizeIntensity(channel_wise=True)(image))
        loaded.append({"image": image, "label": transforms.Resize(size, mode="nearest-exact")(truth), "truth": truth})
    return loaded


def main() -> None:
    manifest = adopt(sys.argv[1])
    patch = manifest["plan"]["patch"][1::-1]
    utils.set_determinism(0)
    augment = [
        transforms.SelectItemsd(BOTH),
        transforms.SpatialPadd(BOTH, patch),
        transforms.RandSpatialCropd(BOTH, patch),
        transforms.RandFlipd(BOTH, 0.5, spatial_axis=1),
        transforms.RandAffined(BOTH, prob=0.2, rotate_range=0.3, scale_range=[0.2] * 2, mode=("bilinear", "nearest")),
        transforms.RandGaussianNoised("image", prob=0.1),
        transforms.RandScaleIntensityd("image", 0.25, prob=0.15),
    ]
    network = Learner(manifest).fit(data.Dataset(cases(manifest, "training"), transforms.Compose(augment)))
    # As we do: a class that is predicted but absent scores 0, and one in neither mask does not count.
    dice: dict[int, list[float]] = {1: [], 2: []}
    with torch.no_grad():
        for case in cases(manifest, "validation"):
            scores = inferers.sliding_window_inference(case["image"][None], patch, 1, network, 0.5, "gaussian")
            mask = torch.nn.functional.interpolate(scores, case["truth"].shape[1:], mode="bilinear").argmax(1, True)
            for value, figures in dice.items():
                pair = mask == value, case["truth"][None] == value
                if pair[0].any() or pair[1].any():
                    figures.append(metrics.compute_dice(*pair, ignore_empty=False).item())
    print(f"MONAI's mean Dice: {np.mean([np.mean(figures) for figures in dice.values()]):.4f}")


if __name__ == "__main__":
    main()
