"""What a config of just the output and the dataset gets, and how keys that are set change that."""

import json

import numpy as np
import pytest
import yaml

from tests.e2e.faults import reach
from tests.rig.images_2d import save_image, write_masked_images
from tests.rig.runs import Experiment, run
from tests.rig.scans import make_case, save_scan

BARE = "output: out\ndevice: cpu\ndata:\n  datasets: [{path: data}]\ntrain: {threads: 1}\n"


@pytest.fixture
def bare(experiment):
    experiment.config.write_text(BARE)
    experiment.settings = ["model.features=[4, 8]", "train.patch_size=[16, 16, 16]"]
    return experiment


def resolved(experiment, output="out"):
    return yaml.safe_load((experiment.folder / output / "config.yaml").read_text())


def test_a_short_run_learns_with_muon_and_ends_the_same_after_a_kill(bare):
    bare.settings += ["train.steps=200", "checkpoint.every_steps=20", "checkpoint.staging=shm"]
    bare.run("output=calm")
    with bare.start() as job:
        reach(bare, job, 70)
    bare.run()
    assert resolved(bare)["train"]["optimizer"] == "muon" and bare.events("resumed")[0]["step"] >= 20
    assert bare.result()[0] == (bare.folder / "calm/model.safetensors").read_bytes()
    assert bare.summary()["mean_dice"] > 0.5


@pytest.mark.parametrize("batch_dice", ["true", "false"])
def test_two_ranks_give_the_weights_of_gradient_accumulation_on_one(bare, batch_dice):
    bare.settings += ["train.steps=10", f"train.batch_dice={batch_dice}"]
    run(bare.command(init=["--procs", "2"]))
    bare.run("output=alone", "train.gradient_accumulation=2")
    assert bare.result()[0] == (bare.folder / "alone/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("setting", "section", "key", "value"),
    [
        ("augment.mirror=0.5", "augment", "mirror_axes", ["x", "y", "z"]),
        ("validation.tta=true", "augment", "mirror_axes", ["x", "y", "z"]),
        ("augment.blur_range=[0.5, 1]", "augment", "blur", 0.2),
        ("augment.low_resolution_range=[0.7, 1]", "augment", "low_resolution", 0.25),
        ("augment.zoom_range=[0.7, 1.4]", "augment", "zoom_range", [0.7, 1.4]),
        ("train.learning_rate=0.001", "train", "optimizer", "muon"),
    ],
)
def test_a_key_that_is_set_still_has_its_effect_in_a_short_run(bare, setting, section, key, value):
    bare.run("train.steps=1", setting)
    assert resolved(bare)[section][key] == value


@pytest.mark.parametrize(
    ("darkening", "axes", "degrees", "words"),
    [
        ((0, 0), ["x", "y"], 180, "training mirrors along x and y"),
        ((1, 0), ["x"], 15, "training mirrors along x\n"),
        ((1, 1), [], 15, "training does not mirror"),
    ],
)
def test_mirroring_and_rotation_follow_the_images(tmp_path, darkening, axes, degrees, words):
    experiment = Experiment(tmp_path)
    experiment.config.write_text(BARE)
    places = np.moveaxis(np.indices((32, 32)), 0, -1) / 31
    for number in range(12):
        random = np.random.default_rng(number)
        spot = np.linalg.norm(places - random.uniform(0.2, 0.8, 2), axis=-1) < 0.1
        pixels = 220 - 100 * np.linalg.norm(places - 0.5, axis=-1) - 60 * places @ darkening + 20 * spot
        save_image(experiment.data / f"images/{number}.png", pixels.astype(np.uint8))
        save_image(experiment.data / f"masks/{number}.png", spot.astype(np.uint8))
    assert words in experiment.run("train.steps=1", "model.features=[4, 8]")
    augment = resolved(experiment)["augment"]
    assert (augment["mirror_axes"], augment["rotate_degrees"]) == (axes, degrees)
    assert resolved(experiment)["validation"]["tta"] == bool(axes)


def test_a_run_that_is_extended_keeps_its_short_recipe(bare):
    bare.run("train.steps=2")
    with bare.start("train.steps=30000") as job:
        reach(bare, job, 5)
    config = resolved(bare)
    assert (config["train"]["steps"], config["train"]["optimizer"], config["augment"]["blur"]) == (30000, "muon", 0)


@pytest.mark.parametrize(
    ("is_2d", "encoder", "kernels", "strides"),
    [
        (False, "plain", [[3, 1, 3], [3, 3, 3], [1, 3, 3]], [[1, 1, 1], [2, 1, 1], [1, 2, 2]]),
        (True, "residual", [[3, 1, 1], [3, 3, 1], [1, 3, 1]], [[1, 1, 1], [2, 1, 1], [2, 2, 1]]),
    ],
)
def test_fine_tuning_takes_the_networks_shape_from_the_weights(bare, tmp_path, is_2d, encoder, kernels, strides):
    if is_2d:
        bare = Experiment(tmp_path / "2d")
        bare.config.write_text(BARE)
        write_masked_images(bare.data)
    bare.settings = ["train.steps=1", f"model.encoder={encoder}"]
    bare.run("output=first", "model.features=[4, 6, 10]", f"model.kernels={kernels}", f"model.strides={strides}")
    bare.run("init_from=first")
    assert resolved(bare)["model"] == resolved(bare, "first")["model"]
    assert resolved(bare)["train"]["optimizer"] == "adamw"


@pytest.mark.parametrize(
    ("cyst", "settings", "targets"),
    [
        (3, [], {"kidney_and_masses": [1, 2, 3], "masses": [2, 3], "tumor": [2]}),
        (1, [], {"kidney_and_masses": [1, 2], "tumor": [2]}),
        (3, ["validation.largest_component=[kidney]"], {"kidney": [1], "tumor": [2], "cyst": [3]}),
    ],
)
def test_kits_gets_its_official_regions_unless_the_config_names_a_class(bare, cyst, settings, targets):
    for number in range(5):
        image, label = make_case(number)
        label[label == 3], label[0, 0, :3] = 2, cyst
        save_scan(bare.folder / f"kits/case_{number:05}/imaging.nii.gz", image)
        save_scan(bare.folder / f"kits/case_{number:05}/segmentation.nii.gz", label)
    bare.run("train.steps=1", "data.datasets[0].path=kits", *settings)
    bare.run("train.steps=1", "data.datasets[0].path=kits", "init_from=out", "output=tuned")
    for output in ("out", "tuned"):
        labeling = json.loads((bare.folder / output / "manifest.json").read_text())["plan"]["labeling"]
        assert {target["name"]: target["classes"] for target in labeling["targets"]} == targets
