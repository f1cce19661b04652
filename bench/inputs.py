"""The data and runs that the benchmarks share. A run of one step gives both sides their sizes and settings."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import HIPPOCAMPUS, ROOT
from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, save_scan

CT = ROOT.parent / "shared/data/ct/totalseg_3mm"
CT_SHAPE = (449, 448, 143)
ORGANS = {"spleen": 1, "right kidney": 2, "left kidney": 3, "liver": 5}  # with their values there


def require(path: Path) -> Path:
    if not path.exists():
        sys.exit(f"this benchmark needs {path}; docs/building.md says what it is.")
    return path


def manifest_of(run: Path) -> Any:
    return json.loads((run / "manifest.json").read_text())


def write_ct(folder: Path, shape: tuple[int, int, int] = CT_SHAPE) -> Path:
    """A real CT, enlarged, with noise so that it compresses as a real one does. A small part is for validation."""
    if folder.exists():
        return folder
    image, labels = (load_scan(require(CT / name))[0] for name in ("ct.nii.gz", "labels.nii.gz"))
    zoom = np.divide(shape, image.shape)
    noise = np.random.default_rng(0).normal(0, 10, shape)
    image = (ndimage.zoom(image.astype(np.float32), zoom, order=1) + noise).astype(np.int16)
    organs = sum((labels == value) * np.uint8(number) for number, value in enumerate(ORGANS.values(), 1))
    labels = ndimage.zoom(organs, zoom, order=0)
    middle = tuple(slice(side // 2 - 16, side // 2 + 16) for side in shape)
    for name, part in (("ct", ...), ("part", middle)):
        for ending, voxels in (("", image), ("_mask", labels)):
            save_scan(folder / f"{name}{ending}.nii.gz", voxels[part], np.diag([0.8, 0.8, 2, 1]))
    whole, small = ([{"image": f"{name}.nii.gz", "label": f"{name}_mask.nii.gz"}] for name in ("ct", "part"))
    (folder / "dataset.json").write_text(json.dumps({"training": whole, "validation": small, "modality": "CT"}))
    return folder


def on_ct(folder: Path, data: Path, *settings: str) -> Experiment:
    experiment = Experiment(folder)
    experiment.config.write_text(
        f"output: out\ndevice: cpu\ndata: {{datasets: [{{path: {data}}}]}}\nmodel: {{features: [16, 32, 64, 128]}}\n"
        "train: {steps: 1, batch_size: 2, patch_size: [96, 96, 96]}\n"
    )
    experiment.settings = list(settings)
    return experiment


def on_hippocampus(folder: Path, *settings: str) -> Experiment:
    """With sizes and an optimiser that the peers can match."""
    experiment = Experiment(folder)
    experiment.config.write_text(
        f"output: out\ndevice: cpu\ndata: {{datasets: [{{path: {require(HIPPOCAMPUS)}}}]}}\n"
        "model: {features: [16, 32, 64, 128]}\n"
        "train: {steps: 750, batch_size: 2, patch_size: [40, 56, 40], optimizer: adamw}\n"
    )
    experiment.settings = list(settings)
    return experiment


def on_pictures(folder: Path, model: str, size: int, *settings: str) -> Experiment:
    experiment = classifying(folder)
    write_class_folders(experiment.data)
    experiment.settings = [
        f"model={model}",
        f"pictures.size={size}",
        "augment={}",
        "train={steps: 1, batch_size: 4, optimizer: adamw, clip_norm: 1}",
        "checkpoint={}",
        *settings,
    ]
    return experiment


def trained(experiment: Experiment, *settings: str) -> Path:
    experiment.run(*settings)
    return experiment.out
