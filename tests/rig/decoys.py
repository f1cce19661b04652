"""Datasets on which postprocessing matters."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, save_scan, write_dataset


def with_decoys(folder: Path) -> Experiment:
    """The validation cases get a bright speck, which is background, and a dark one, which is labelled."""
    experiment = Experiment(folder)
    write_dataset(experiment.data, count=30)
    experiment.run("train.steps=1")
    for case in experiment.cases("validation"):
        paths = [experiment.data / f"{part}/{case}.nii.gz" for part in ("imagesTr", "labelsTr")]
        image, label = (load_scan(path)[0] for path in paths)
        image[:4, -4:, :4] += 60
        image[-4:, :4, :4] -= 60
        label[-4:, :4, :4] = 3
        save_scan(paths[0], image)
        save_scan(paths[1], label)
    shutil.rmtree(experiment.out)
    return experiment


def save_lesion_case(folder: Path, number: int, contrasts: Sequence[float], labelled: int) -> None:
    """Noise with a ball of each contrast, of which the first few are labelled."""
    random = np.random.default_rng(number)
    image, label = random.normal(100, 8, (24, 24, 16)), np.zeros((24, 24, 16), np.uint8)
    centres = random.permutation([(x, y, 8) for x in (6, 18) for y in (6, 18)])
    for index, contrast in enumerate(contrasts):
        ball = np.linalg.norm(np.moveaxis(np.indices(image.shape), 0, -1) - centres[index], axis=-1) < 3.5
        image[ball] += contrast
        label[ball] = index < labelled
    save_scan(folder / f"imagesTr/case_{number}_0000.nii.gz", image.astype(np.float32))
    save_scan(folder / f"labelsTr/case_{number}.nii.gz", label)


def with_doubtful_decoys(folder: Path) -> Experiment:
    """Lesions are bright, and a third of the cases have none. A dark ball is labelled in most training cases, but is
    background in the healthy validation cases. One validation case has a lesion that cannot be seen."""
    experiment = Experiment(folder)
    experiment.settings = ["model={features: [16, 16]}", "train.patch_size=[24, 24, 16]", "train.optimizer=muon"]
    experiment.settings += ["train.gradient_accumulation=1", "loss.dice_weight=0"]  # Dice would leave no doubt
    for number in range(45):
        save_lesion_case(experiment.data, number, [60] * 3 * (number % 3 > 0), 3)
    labels = {"background": 0, "lesion": 1}
    description = {"channel_names": {"0": "CT"}, "labels": labels, "numTraining": 45, "file_ending": ".nii.gz"}
    (experiment.data / "dataset.json").write_text(json.dumps(description))
    experiment.run("train.steps=1")
    numbers = [int(case.removeprefix("case_")) for case in experiment.cases("validation")]
    for number in range(45):
        if number in numbers and number % 3 == 0:
            save_lesion_case(experiment.data, number, [-60] * 3, 0)
        elif number not in numbers and number % 3 > 0:
            save_lesion_case(experiment.data, number, [60, 60, -60, -60], 4 if number % 9 < 7 else 2)
    save_lesion_case(experiment.data, next(number for number in numbers if number % 3 > 0), [60, 60, 0], 3)
    shutil.rmtree(experiment.out)
    return experiment
