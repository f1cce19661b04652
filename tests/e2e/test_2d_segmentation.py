"""Segmenting 2D images."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.e2e.faults import reach
from tests.e2e.test_crossval import validate
from tests.rig.images_2d import save_image, write_masked_images
from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import read_tensors


@pytest.fixture
def discs(tmp_path):
    experiment = Experiment(tmp_path)
    write_masked_images(experiment.data)
    experiment.settings = ["train.patch_size=[48, 32]"]
    return experiment


@pytest.mark.parametrize("spacing", ["auto", "[2, 2]"])
def test_images_of_any_kind_get_png_masks_of_their_own_size(discs, spacing):
    assert "pixels, cropped to the non-zero region, red z-score normalised" in discs.run(f"data.spacing={spacing}")
    assert read_tensors(discs.out / "model.safetensors")["encoder.stages.0.0.convs.0.conv.weight"][0] == [4, 3, 3, 3]
    masks = discs.predict(discs.data / "images")
    for truth in (discs.data / "masks").iterdir():
        assert np.mean(np.asarray(Image.open(masks / truth.name)) == np.asarray(Image.open(truth))) > 0.96
    assert discs.evaluate(discs.data / "masks", masks)["mean_dice"] > 0.85 and discs.summary()["mean_dice"] > 0.85
    assert len(list(discs.out.glob("validation/data/*.png"))) == 2
    again = run([TRAINER, "predict", "--run", discs.out, "--input", discs.data / "images", "--output", masks])
    assert "skipping 10 cases" in again


def test_nnunets_layout_of_images_trains_as_plain_folders_do(discs):
    discs.settings += ["train.steps=5"]
    discs.run("output=plain")
    for picture in (discs.data / "images").iterdir():
        picture.rename(picture.with_stem(f"{picture.stem}_0000"))
    (discs.data / "images").rename(discs.data / "imagesTr")
    (discs.data / "masks").rename(discs.data / "labelsTr")
    description = {"channel_names": dict(enumerate("RGB")), "labels": {"background": 0, "bright": 1, "dark": 2}}
    (discs.data / "dataset.json").write_text(json.dumps({**description, "file_ending": ".npy"}))
    assert '"file_ending" is ".npy"' in discs.run(code=65)
    (discs.data / "dataset.json").write_text(json.dumps({**description, "file_ending": ".png"}))
    discs.run()
    assert read_tensors(discs.out / "model.safetensors") == read_tensors(discs.folder / "plain/model.safetensors")


def test_a_model_of_mirrored_images_predicts_with_the_tta_that_it_was_validated_with(discs, tmp_path):
    def train(output, *settings):
        discs.run(f"output={output}", "train.steps=30", "augment.mirror_axes=[x]", *settings)
        return tmp_path / output

    def predict(runs, *flags):
        """The probabilities of an image, and those of its mirror image, flipped back."""
        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            command = [TRAINER, "predict", "--run", *runs, "--input", tmp_path / "pair", "--output", folder]
            run([*command, "--probabilities", "--precision", "fp32", *flags])
            own, mirrored = (np.array(Image.open(path)) for path in sorted(Path(folder).glob("probabilities/*/1_*")))
            return own, mirrored[:, ::-1]

    first = min(discs.data.glob("images/*"))
    pixels = np.array(Image.open(first).resize((48, 32)))  # one window
    save_image(tmp_path / "pair/a.png", pixels)
    save_image(tmp_path / "pair/b.png", pixels[:, ::-1])
    default, plain = train("out"), train("plain", "validation.tta=false")
    assert np.allclose(*predict([default]), atol=1e-5) and np.allclose(*predict([plain], "--tta"), atol=1e-5)
    for without in predict([default], "--no-tta"), predict([plain]), predict([default, plain]):
        assert not np.allclose(*without, atol=1e-3)

    assert discs.summary()["classes"] == validate(discs, "--set", "validation.tta=true")["classes"]
    assert discs.summary()["classes"] != validate(discs, "--set", "validation.tta=false")["classes"]
    run([TRAINER, "export", "--run", default, "--output", tmp_path / "exported"])
    assert json.loads((tmp_path / "exported/config.json").read_text())["tta_dims"] == [-1]


def test_a_killed_run_ends_with_the_same_weights(discs):
    discs.settings += ["train.steps=400"]
    discs.run("output=calm")
    with discs.start() as job:
        reach(discs, job, 70)
    discs.run("data.workers=2")
    assert discs.events("resumed")[0]["step"] >= 20
    assert discs.result()[0] == (discs.folder / "calm/model.safetensors").read_bytes()


def test_a_grey_mask_saved_as_rgb_is_read_and_masks_that_would_be_misread_are_refused(discs):
    def stored(number):
        return np.asarray(Image.open(discs.data / f"masks/{number}.png"))

    save_image(discs.data / "masks/0.png", np.dstack([stored(0)] * 3))
    save_image(discs.data / "masks/1.png", np.dstack([stored(1), stored(1) * 2, stored(1)]))
    save_image(discs.data / "masks/2.png", stored(2).T)
    save_image(discs.data / "masks/3.jpg", stored(3))
    (discs.data / "masks/3.png").unlink()
    output = discs.run(verb="check", code=65)
    assert "3 of 10 cases" in output
    assert all(
        text in output for text in ("1.png: is a colour mask", "2.png: is on a different grid", "3.jpg: is a JPEG")
    )


def test_images_and_volumes_do_not_mix(discs, reference, tmp_path):
    assert "has a z" in discs.run("train.patch_size=[16, 16, 16]", verb="check", code=78)
    volumes = f"data.datasets[0].path={reference.data}"
    assert "train.patch_size has no z" in discs.run(volumes, verb="check", code=78)
    assert "no effect on segmentation" in discs.run("augment.mixup=0.2", verb="check", code=78)
    command = [TRAINER, "predict", "--run", reference.out, "--input", discs.data / "images/1.png", "--output"]
    assert "is a 2D image, but the model is for volumes" in run([*command, tmp_path / "masks"], 65)


def test_numbered_images_are_not_channels(discs):
    discs.run("train.steps=1")
    for number in range(3):
        save_image(discs.folder / f"new/IMG_{number:04}.png", np.full((20, 20), number, np.uint8))
    assert len(list(discs.predict(discs.folder / "new").glob("IMG_000?.png"))) == 3


def test_a_tiff_masks_palette_is_read_by_index(tmp_path):
    mask = Image.fromarray(np.eye(4, dtype=np.uint8))
    mask.putpalette([255, 255, 255, 0, 9, 0])
    mask.save(tmp_path / "mask.tif")
    assert json.loads(run([TRAINER, "inspect", tmp_path / "mask.tif", "--label", "--json"]))["labels"] == {
        "0": 12,
        "1": 4,
    }


def test_binary_masks_of_1_and_of_255_must_be_declared(discs):
    for number, path in enumerate((discs.data / "masks").iterdir()):
        save_image(path, (np.asarray(Image.open(path)) == 1) * np.uint8(255 if number % 2 else 1))
    assert "marks the foreground with 1, but" in discs.run(verb="check", code=65)
    assert "annotating disc (1)" in discs.run("data.datasets[0].labels={1: disc, 255: disc}", verb="check")
