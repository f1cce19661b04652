"""Stored files with a valid checksum and a name that only a later release knows."""

import json
import shutil

import pytest

from tests.e2e.faults import rewrite, write_sealed
from tests.rig.processes import TRAINER
from tests.rig.runs import run


def assert_refused(experiment, file):
    before = experiment.result(), list(experiment.durable()), file.read_bytes()
    output = experiment.run("train.steps=210", code=65)
    assert f'{file}: has the name "novel"' in output
    assert (experiment.result(), list(experiment.durable()), file.read_bytes()) == before


@pytest.fixture
def finished(experiment, reference):
    shutil.copytree(reference.out, experiment.out)
    return experiment


@pytest.mark.parametrize(
    "place",
    [
        ("plan", "task"),
        ("plan", "network", "name"),
        ("plan", "preprocessing", "channels", 0, "normalization"),
        ("plan", "labeling", "activation"),
        ("plan", "head", "target"),
        ("cases", 3, "role"),
    ],
    ids=lambda place: place[-1],
)
def test_in_the_manifest(finished, place):
    path = finished.out / "manifest.json"
    manifest = part = json.loads(path.read_text())
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = "novel"
    write_sealed(path, manifest)
    assert_refused(finished, path)


def test_in_the_journal(finished):
    path = finished.out / "journal.json"
    write_sealed(path, {"version": 1, "decisions": [{"kind": "novel", "step": 5, "subject": "", "value": 0}]})
    assert_refused(finished, path)


@pytest.mark.parametrize("name", ["segmentation", "unet", "zscore", "softmax"])
def test_in_a_model(finished, name):
    model = finished.out / "model.safetensors"
    rewrite(model, f'\\"{name}\\"'.encode(), f'\\"{name[::-1]}\\"'.encode())
    masks = finished.folder / "masks"
    output = run([TRAINER, "predict", "--run", model, "--input", finished.data / "imagesTr", "--output", masks], 65)
    assert f'{model}: has the name "{name[::-1]}"' in output and not masks.exists()
