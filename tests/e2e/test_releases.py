"""What earlier releases stored. Each archive under releases/ is an output folder that one of them left after a stop,
without its cache and lock, from the Experiment and dataset of tests/rig."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.e2e.test_status import status
from tests.rig.processes import TRAINER
from tests.rig.runs import run


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name)
def test_a_stopped_run_opens_and_goes_on(experiment, archive):
    with tarfile.open(archive) as stored:
        stored.extractall(experiment.folder, filter="data")
    precision = json.loads((experiment.out / "manifest.json").read_text())["config"]["train"]["precision"]
    experiment.settings = [f"train.precision={precision}"]  # also for the undisturbed run below, on any CPU
    before = experiment.lines("metrics.jsonl")
    assert (status(experiment)["state"], status(experiment)["step"]) == ("stopped", len(before))
    assert experiment.predict(experiment.data / "imagesTr/case_0.nii.gz", "--best").joinpath("case_0.nii.gz").exists()
    assert f"resumed from step {len(before)}\n" in experiment.run()
    assert experiment.lines("metrics.jsonl")[: len(before)] == before
    assert len(status(experiment)["restarts"]) == 1
    version = archive.name.removesuffix(".tar.gz")
    if f"trainer {version}" not in run([TRAINER, "--version"]):
        assert [event["from"]["trainer"] for event in experiment.events("versions_changed")] == [version]
    run([TRAINER, "report", experiment.out])

    dice = experiment.summary()["mean_dice"]
    shutil.rmtree(experiment.out)
    experiment.run()
    assert dice == pytest.approx(experiment.summary()["mean_dice"], abs=0.02)
