"""Trains MONAI's DynUNet on a Hippocampus run's split, with its network size, steps and optimiser.

Usage: python -m bench.monai_dice RUN_FOLDER [contiguous|channels_last [WORKERS]]
"""

import sys
from typing import Any

import torch
from monai import data, inferers, metrics, transforms, utils

from bench.monai_unet import BOTH, Learner
from bench.pytorch_side import adopt, autocast
from tests.rig.processes import HIPPOCAMPUS


def cases(manifest: Any, role: str, *more: Any) -> Any:
    files = [
        {"image": HIPPOCAMPUS / f"imagesTr/{case['id']}.nii.gz", "label": HIPPOCAMPUS / f"labelsTr/{case['id']}.nii.gz"}
        for case in manifest["cases"]
        if case["role"] == role
    ]
    load = [transforms.LoadImaged(BOTH, ensure_channel_first=True), transforms.NormalizeIntensityd("image")]
    load.append(transforms.EnsureTyped(BOTH, track_meta=False))
    data.set_track_meta(True)
    cached = data.CacheDataset(files, transforms.Compose([*load, *more]), progress=False, copy_cache=False)
    data.set_track_meta(False)  # only loading needs it, and it slows each transform
    return cached


def rand_affine(patch: Any, odds: float, **ranges: Any) -> Any:
    transform = transforms.RandAffined(BOTH, patch, odds, mode=("bilinear", "nearest"), cache_grid=True, **ranges)
    transform.rand_affine.resampler.dtype = torch.float32  # as ours. No argument changes its float64.
    return transform


def training_samples(manifest: Any) -> Any:
    """Augmentation is light, and without mirroring, which suits a run this short."""
    patch = manifest["plan"]["patch"]
    return cases(
        manifest,
        "training",
        transforms.SpatialPadd(BOTH, patch),
        transforms.RandSpatialCropd(BOTH, patch),
        rand_affine(patch, 0.2, rotate_range=[0.3] * 3, scale_range=[0.2] * 3),
        transforms.RandGaussianNoised("image", prob=0.1),
        transforms.RandScaleIntensityd("image", 0.25, prob=0.15),
    )


def main(run: str, layout: str = "contiguous", workers: str = "0") -> None:
    manifest = adopt(run)
    utils.set_determinism(0)
    network = Learner(manifest, layout).fit(training_samples(manifest), int(workers))
    dice = metrics.DiceMetric(include_background=False, num_classes=3)
    with torch.no_grad(), autocast(manifest):
        for case in cases(manifest, "validation"):
            scores = inferers.sliding_window_inference(
                case["image"][None], manifest["plan"]["patch"], 1, network, overlap=0.5, mode="gaussian"
            )
            dice(scores.argmax(1, keepdim=True), case["label"][None])
    print(f"MONAI's mean Dice: {dice.aggregate().item():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
