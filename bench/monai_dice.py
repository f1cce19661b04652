"""Trains MONAI's DynUNet on a Hippocampus run's split, with its network size, steps and optimiser.

Usage: python -m bench.monai_dice RUN_FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from monai import data, inferers, losses, metrics, networks, transforms, utils

from tests.rig.processes import HIPPOCAMPUS

BOTH = ("image", "label")


def cases(manifest: Any, role: str, *more: Any) -> Any:
    files = [
        {"image": HIPPOCAMPUS / f"imagesTr/{case['id']}.nii.gz", "label": HIPPOCAMPUS / f"labelsTr/{case['id']}.nii.gz"}
        for case in manifest["cases"]
        if case["role"] == role
    ]
    load = [transforms.LoadImaged(BOTH, ensure_channel_first=True), transforms.NormalizeIntensityd("image")]
    return data.CacheDataset(files, transforms.Compose([*load, *more]), progress=False)


def fit(manifest: Any, samples: Any) -> Any:
    recipe, features = manifest["config"]["train"], manifest["config"]["model"]["features"]
    axes, channels = (manifest["plan"]["preprocessing"][key] for key in ("dimensions", "channels"))
    halvings = [2] * (len(features) - 1)
    network = networks.nets.DynUNet(
        axes, len(channels), 3, [3] * len(features), [1, *halvings], halvings, filters=features, deep_supervision=True
    )
    optimizer = torch.optim.AdamW(network.parameters(), recipe["learning_rate"])
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, recipe["steps"], 0.9)
    loss = losses.DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)
    order = torch.utils.data.RandomSampler(samples, num_samples=recipe["steps"] * recipe["batch_size"])
    for batch in data.DataLoader(samples, batch_size=recipe["batch_size"], sampler=order):
        with torch.autocast("cpu", enabled=recipe["precision"] == "bf16"):
            fine, coarse = network(batch["image"].as_tensor()).float().unbind(1)
        label = batch["label"].as_tensor()
        ((2 * loss(fine, label) + loss(coarse, label)) / 3).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), recipe["clip_norm"])
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return network.eval()


def train(manifest: Any) -> Any:
    """Augmentation is light, and without mirroring, which suits a run this short."""
    patch = manifest["plan"]["patch"]
    samples = cases(
        manifest,
        "training",
        transforms.SpatialPadd(BOTH, patch),
        transforms.RandSpatialCropd(BOTH, patch),
        transforms.RandAffined(
            BOTH, prob=0.2, rotate_range=[0.3] * 3, scale_range=[0.2] * 3, mode=("bilinear", "nearest")
        ),
        transforms.RandGaussianNoised("image", prob=0.1),
        transforms.RandScaleIntensityd("image", 0.25, prob=0.15),
    )
    return fit(manifest, samples)


def main() -> None:
    run = Path(sys.argv[1])
    manifest = json.loads((run / "manifest.json").read_text())
    utils.set_determinism(0)
    network = train(manifest)
    dice = metrics.DiceMetric(include_background=False, num_classes=3)
    with torch.no_grad():
        for case in cases(manifest, "validation"):
            scores = inferers.sliding_window_inference(
                case["image"][None], manifest["plan"]["patch"], 1, network, overlap=0.5, mode="gaussian"
            )
            dice(scores.argmax(1, keepdim=True), case["label"][None])
    print(f"MONAI's mean Dice: {dice.aggregate().item():.4f}")


if __name__ == "__main__":
    main()
