"""A dataset on which postprocessing helps one class and harms the other."""

import shutil
from pathlib import Path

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
