"""Small datasets, written by nibabel so that our reader meets another program's files."""

import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import ArrayLike, NDArray


def save_scan(path: Path, voxels: NDArray[np.generic], affine: ArrayLike | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)


def load_scan(path: Path) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """The voxels and the affine."""
    scan = nibabel.load(path)
    return np.asarray(scan.dataobj), scan.affine


def read_tensors(path: Path) -> dict[str, tuple[list[int], bytes]]:
    """The shape and bytes of each tensor in a safetensors file."""
    file = path.read_bytes()
    end = 8 + int.from_bytes(file[:8], "little")
    entries = {name: entry for name, entry in json.loads(file[8:end]).items() if name != "__metadata__"}
    return {name: (entry["shape"], file[end:][slice(*entry["data_offsets"])]) for name, entry in entries.items()}


def make_case(seed: int, size: int = 18) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """A bright ball with label 1 and a dark one with label 3, in noise."""
    random = np.random.default_rng(seed)
    shape = size + random.integers(0, 4, 3)
    grid = np.moveaxis(np.indices(tuple(shape)), 0, -1)
    label = np.zeros(shape, np.uint8)
    for value, place in ((1, 0.3), (3, 0.7)):
        label[np.linalg.norm(grid - shape * place - random.uniform(-1, 1, 3), axis=-1) < size / 4.5] = value
    image = 100 + random.normal(0, 8, shape) + 60 * (label == 1) - 60 * (label == 3)
    return image.astype(np.float32), label


def write_dataset(folder: Path, count: int = 10, size: int = 18) -> Path:
    training = []
    for number in range(count):
        entry = {"image": f"./imagesTr/case_{number}.nii.gz", "label": f"./labelsTr/case_{number}.nii.gz"}
        image, label = make_case(number, size)
        save_scan(folder / entry["image"], image)
        save_scan(folder / entry["label"], label)
        training.append(entry)
    labels = {"0": "background", "1": "bright", "3": "dark"}
    (folder / "dataset.json").write_text(json.dumps({"modality": {"0": "MRI"}, "labels": labels, "training": training}))
    return folder
