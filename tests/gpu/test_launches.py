"""How much a default step asks of a GPU, at full size. Nothing is computed. docs/gpus.md has the figures."""

import json

import pytest

from ci.gpu.datasets import pictures, scans
from tests.rig.processes import HIPPOCAMPUS
from tests.rig.runs import Experiment


@pytest.fixture
def count(tmp_path, gpu):
    def count(name, settings):
        gpu.set(values=0)
        experiment = Experiment(tmp_path / name)
        experiment.config.write_text("output: out\ndevice: cuda\ncheckpoint: {staging: off}\n")
        with experiment.start(*(f"{key}={json.dumps(value)}" for key, value in settings.items())) as job:
            job.wait_until(lambda: experiment.step() >= 3, "three steps")
        step = gpu.last_step()
        print(f"{name}: {step.launches.total()} launches, {step.bytes_moved.total() / 1e9:.1f} GB")
        print(*(line for line in job.log.splitlines() if "to train on" in line or "train.shards" in line), sep="\n")
        for operator, launches in step.launches.most_common(12):
            print(f"{launches:6} {step.bytes_moved[operator] / 1e9:7.2f} GB  {operator}")
        return step

    return count


def test_a_3d_unet(tmp_path, count):
    step = count("3D", scans(tmp_path, 128) | {"train.patch_size": [128] * 3, "train.batch_size": 2})
    assert step.launches["NormOutput"] == 2 * 22
    assert step.launches.total() < 650 and step.bytes_moved.total() < 27e9


@pytest.mark.skipif(not HIPPOCAMPUS.exists(), reason="it needs the Hippocampus dataset")
def test_a_2d_unet_on_slices(count):
    settings = {"data.datasets": [{"path": str(HIPPOCAMPUS)}], "data.slice_axis": "auto"}
    assert 100 < count("2D", settings).launches.total() < 260
    assert count("2D, large", settings | {"train.batch_size": 3400}).launches.total() < 800  # in four shards


def test_a_vit(tmp_path, count):
    settings = pictures(tmp_path) | {"model.name": "vit_small", "pictures.size": 224, "train.batch_size": 64}
    assert 100 < count("ViT-S", settings).launches.total() < 1000


def test_what_muon_adds(tmp_path, count):
    small = scans(tmp_path, 64) | {"train.patch_size": [64] * 3, "train.batch_size": 2}
    with_sgd, with_muon = (count(name, small | {"train.optimizer": name}).launches.total() for name in ("sgd", "muon"))
    assert 0 < with_muon - with_sgd < 200
