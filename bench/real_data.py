"""The real datasets on which a model's quality is judged, and default experiments on them."""

import json
import random
from pathlib import Path

from bench.inputs import require
from tests.rig.processes import HIPPOCAMPUS
from tests.rig.runs import Experiment

DATASETS = {
    "HeadNeck": HIPPOCAMPUS.with_name("Dataset501_HeadNeck"),
    "Hippocampus": HIPPOCAMPUS,
    "Breast": HIPPOCAMPUS.with_name("Dataset502_Breast"),
    "ultrasound": HIPPOCAMPUS.with_name("ultrasound2d"),
}
SMALL = {"HeadNeck-16": "HeadNeck", "Hippocampus-16": "Hippocampus"}


def write_small_copy(source: Path, folder: Path) -> None:
    """Links in nnU-Net's layout, with two folds that each train on 16 cases and validate on 28 others."""
    description = json.loads((source / "dataset.json").read_text())
    is_decathlon = "modality" in description
    ids = sorted(path.name.removesuffix(".nii.gz") for path in source.glob("labelsTr/[!.]*.nii.gz"))
    ids = random.Random(0).sample(ids, 60)
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for case in ids:
        image = f"imagesTr/{case}_0000.nii.gz"
        (folder / image).symlink_to(source / (image.replace("_0000.", ".") if is_decathlon else image))
        (folder / f"labelsTr/{case}.nii.gz").symlink_to(source / f"labelsTr/{case}.nii.gz")
    if is_decathlon:
        labels = {name: int(value) for value, name in description["labels"].items()}
        description = {"channel_names": description["modality"], "labels": labels, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(description | {"numTraining": len(ids)}))
    splits = [{"train": ids[first : first + 16], "val": ids[32:]} for first in (0, 16)]
    (folder / "splits_final.json").write_text(json.dumps(splits))


def default_experiment(folder: Path, dataset: str) -> Experiment:
    experiment = Experiment(folder)
    if dataset in SMALL and not experiment.data.exists():
        write_small_copy(require(DATASETS[SMALL[dataset]]), experiment.data)
    path = experiment.data if dataset in SMALL else require(DATASETS[dataset])
    config = {"output": "out", "device": "cpu", "data": {"datasets": [{"path": str(path)}]}}
    experiment.config.write_text(json.dumps(config))
    return experiment
