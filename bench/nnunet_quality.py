"""Trains real nnU-Net v2 for a given time, on the split of one of our runs, and writes FOLDER/curve.json.

It gets that run's spacing, patch, batch size and network through its plans file. All else is nnU-Net's own:
preprocessing, augmentation, loss, optimiser, test-time augmentation and postprocessing.

Usage: python -m bench.nnunet_quality RUN DATASET SECONDS FOLDER
"""

import contextlib
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from bench.inputs import manifest_of
from bench.nnunet_side import DATASET, resize

VALIDATED_AT = (0.2, 0.5, 1)  # fractions of the time


def copy_case(dataset: Path, case: str, raw: Path) -> None:
    """Volumes are linked. nnU-Net needs 2D images that all have three channels, and masks without a palette."""
    if (dataset / "masks").exists():
        Image.open(dataset / f"images/{case}.png").convert("RGB").save(raw / f"imagesTr/{case}_0000.png")
        Image.fromarray(np.asarray(Image.open(dataset / f"masks/{case}.png"))).save(raw / f"labelsTr/{case}.png")
        return
    (image,) = [*dataset.glob(f"imagesTr/{case}.nii.gz"), *dataset.glob(f"imagesTr/{case}_0000.nii.gz")]
    (raw / f"imagesTr/{case}_0000.nii.gz").symlink_to(image)
    (raw / f"labelsTr/{case}.nii.gz").symlink_to(dataset / f"labelsTr/{case}.nii.gz")


def write_dataset(manifest: Any, dataset: Path, raw: Path) -> Any:
    for part in ("imagesTr", "labelsTr"):
        (raw / part).mkdir(parents=True)
    for case in manifest["cases"]:
        copy_case(dataset, case["id"], raw)
    data = manifest["plan"]["preprocessing"]
    description = {
        "channel_names": {str(number): channel["name"] for number, channel in enumerate(data["channels"])},
        "labels": {str(value or "background"): value for value in manifest["plan"]["labeling"]["values"]},
        "numTraining": len(manifest["cases"]),
        "file_ending": ".png" if data["dimensions"] == 2 else ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))
    return description


def make_trainer(manifest: Any, dataset: Path, folder: Path) -> Any:
    os.environ.update({f"nnUNet_{part}": str(folder / part) for part in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_compile="false", nnUNet_def_n_proc="1")
    # These read the environment as they are imported.
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
    from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import (
        nnUNetTrainerNoMirroring,
    )

    description = write_dataset(manifest, dataset, folder / "raw" / DATASET)
    api.extract_fingerprint_dataset(1, num_processes=2)
    plans = ExperimentPlanner(1, suppress_transpose=True).plan_experiment()
    data = manifest["plan"]["preprocessing"]
    name = "2d" if data["dimensions"] == 2 else "3d_fullres"
    configuration = plans["configurations"][name]
    resize(configuration, manifest)
    configuration["spacing"] = data["spacing"][: data["dimensions"]][::-1]
    # Its own rule for batch Dice, applied to the smaller patch.
    coverage = math.prod(configuration["patch_size"]) / math.prod(configuration["median_image_size_in_voxels"])
    configuration["batch_dice"] |= bool(coverage < 1 / 8)

    preprocessed = folder / "preprocessed" / DATASET
    (preprocessed / "nnUNetPlans.json").write_text(json.dumps(plans))
    ids = {
        role: [case["id"] for case in manifest["cases"] if case["role"] == role] for role in ("training", "validation")
    }
    (preprocessed / "splits_final.json").write_text(json.dumps([{"train": ids["training"], "val": ids["validation"]}]))
    api.preprocess_dataset(1, "nnUNetPlans", [name], [2])
    os.environ.update(nnUNet_n_proc_DA="0")  # worker processes would only take cores from the network

    has_sides = any("left" in target["name"].lower() for target in manifest["plan"]["labeling"]["targets"])
    kind = nnUNetTrainerNoMirroring if has_sides else nnUNetTrainer
    return kind({**plans, "continue_training": False}, name, 0, description, torch.device("cpu"))


def validate(trainer: Any) -> float:
    """With the postprocessing that nnU-Net chooses, as our validation has ours."""
    from nnunetv2.postprocessing.remove_connected_components import determine_postprocessing

    trainer.perform_actual_validation()
    masks = Path(trainer.output_folder) / "validation"
    truth = Path(trainer.preprocessed_dataset_folder_base) / "gt_segmentations"
    determine_postprocessing(str(masks), str(truth), trainer.plans_manager.plans, trainer.dataset_json, 1, False)
    return float(json.loads((masks / "postprocessing.json").read_text())["postprocessed"]["foreground_mean"]["Dice"])


def train(trainer: Any, seconds: float, threads: int) -> list[dict[str, float]]:
    """Its schedule of 1,000 epochs follows the clock, so that the learning rate reaches zero as the time ends."""
    trainer.on_train_start()
    curve, spent, steps = [], 0.0, 0
    for fraction in VALIDATED_AT:
        trainer.network.train()
        torch.set_num_threads(threads)
        while spent < fraction * seconds:
            start = time.perf_counter()
            trainer.lr_scheduler.step(int(trainer.num_epochs * spent / seconds))
            trainer.train_step(next(trainer.dataloader_train))
            spent, steps = spent + time.perf_counter() - start, steps + 1
        curve.append({"step": steps, "seconds": spent, "dice": validate(trainer)})
    return curve


def main(run: str, dataset: str, seconds: str, folder: str) -> None:
    manifest = manifest_of(Path(run))
    with contextlib.redirect_stdout(sys.stderr):
        trainer = make_trainer(manifest, Path(dataset), Path(folder))
        curve = train(trainer, float(seconds), manifest["config"]["train"]["threads"])
    (Path(folder) / "curve.json").write_text(json.dumps(curve))


if __name__ == "__main__":
    main(*sys.argv[1:])
