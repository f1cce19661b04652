"""nnU-Net's side of the benchmarks: its own preprocessing, loader and trainer, at the sizes of one of our runs.

Usage: python -m bench.nnunet_side patches|steps|profile RUN IMAGE LABEL
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from bench.inputs import manifest_of
from bench.turns import serve, timed

DATASET = "Dataset001_Bench"


def write_dataset(folder: Path, manifest: Any, image: Path, label: Path) -> Any:
    """Of one case, which is enough for timing."""
    for name, source in (("imagesTr/case_0000.nii.gz", image), ("labelsTr/case.nii.gz", label)):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).symlink_to(source)
    is_ct = manifest["plan"]["preprocessing"]["channels"][0]["normalization"] == "ct"
    description = {
        "channel_names": {"0": "CT" if is_ct else "MRI"},
        "labels": {str(value or "background"): value for value in manifest["plan"]["labeling"]["values"]},
        "numTraining": 1,
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(description))
    return description


def resize(configuration: Any, manifest: Any) -> None:
    stages, dimensions = manifest["plan"]["stages"], manifest["plan"]["preprocessing"]["dimensions"]
    configuration.update(
        patch_size=manifest["plan"]["patch"][:dimensions][::-1], batch_size=manifest["config"]["train"]["batch_size"]
    )
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=len(stages),
        features_per_stage=[stage["features"] for stage in stages],
        kernel_sizes=[stage["kernel"][:dimensions][::-1] for stage in stages],
        strides=[stage["stride"][:dimensions][::-1] for stage in stages],
        n_conv_per_stage=[2] * len(stages),
        n_conv_per_stage_decoder=[2] * (len(stages) - 1),
    )


def make_trainer(manifest: Any, folder: Path, image: Path, label: Path) -> Any:
    os.environ.update({f"nnUNet_{part}": str(folder / part) for part in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_compile="false")
    # These read the environment as they are imported.
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    description = write_dataset(folder / "raw" / DATASET, manifest, image, label)
    api.extract_fingerprint_dataset(1, num_processes=1)
    plans, name = api.plan_experiment_dataset(1)
    resize(plans["configurations"]["3d_fullres"], manifest)
    (folder / "preprocessed" / DATASET / f"{name}.json").write_text(json.dumps(plans))
    api.preprocess_dataset(1, name, ["3d_fullres"], [1])
    os.environ.update(nnUNet_n_proc_DA="0")  # the loader then works in this process, whose CPU time is read
    trainer = nnUNetTrainer(
        {**plans, "continue_training": False}, "3d_fullres", "all", description, torch.device("cpu")
    )
    trainer.enable_deep_supervision = manifest["config"]["model"]["deep_supervision"]
    trainer.initialize()
    return trainer


def set_up(work: str, run: str, image: str, label: str) -> Callable[[], float]:
    manifest = manifest_of(Path(run))
    trainer = make_trainer(manifest, Path(run) / "nnunet", Path(image), Path(label))
    loader, _ = trainer.get_dataloaders()
    if work == "patches":
        torch.set_num_threads(1)
        return lambda: timed(lambda: next(loader), 15, time.process_time) / int(trainer.batch_size)
    torch.set_num_threads(manifest["config"]["train"]["threads"])
    batch = next(loader)
    return lambda: timed(lambda: trainer.train_step(batch), 4)


def write_profile(run: str, image: str, label: str) -> None:
    """Of one step with a GPU's optimiser and mixed precision, as RUN/nnunet/profile.json."""
    manifest = manifest_of(Path(run))
    trainer = make_trainer(manifest, Path(run) / "nnunet", Path(image), Path(label))
    trainer.optimizer.param_groups[0]["foreach"] = True
    batch = next(trainer.get_dataloaders()[0])
    trainer.train_step(batch)
    precision = torch.autocast("cpu", enabled=manifest["config"]["train"]["precision"] == "bf16")
    with precision, torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
        trainer.train_step(batch)
    profiler.export_chrome_trace(f"{run}/nnunet/profile.json")


if __name__ == "__main__":
    if sys.argv[1] == "profile":
        write_profile(*sys.argv[2:])
    else:
        serve(lambda: set_up(*sys.argv[1:]))
