"""TIFF as tifffile writes and reads it."""

import json

import numpy as np
import pytest
import tifffile

from tests.rig.images_2d import save_image
from tests.rig.inspection import inspect, refusal, weighted_sum
from tests.rig.runs import Experiment
from tests.rig.scans import make_case

RANDOM = np.random.default_rng(0)


def noise(*shape, kind="u2"):
    return RANDOM.integers(0, 100, shape).astype(kind)


@pytest.mark.parametrize("bands", [2, 3, 5])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("u1", {}),
        ("u2", {"planarconfig": "separate"}),
        ("i2", {"tile": (16, 16), "compression": "zlib", "predictor": True, "byteorder": ">"}),
        ("f4", {"planarconfig": "separate", "tile": (16, 32), "bigtiff": True}),
        ("f2", {"rowsperstrip": 7}),
    ],
)
def test_every_band_is_a_channel(tmp_path, bands, kind, options):
    pixels = noise(37, 45, bands, kind=kind)
    stored = np.moveaxis(pixels, 2, 0) if options.get("planarconfig") else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", **{"planarconfig": "contig", **options})
    facts = inspect(tmp_path / "a.tif")
    assert (facts["shape"], facts["weighted_sum"], facts["log"]) == ([37, 45, bands], weighted_sum(pixels), "")


@pytest.mark.parametrize(
    ("axes", "options", "spacing"),
    [
        (
            "ZCYX",
            {"imagej": True, "resolution": (2, 4), "metadata": {"spacing": 3, "unit": "um"}},
            [3e-3, 2.5e-4, 5e-4],
        ),
        (
            "CZYX",
            {"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeY": 2, "PhysicalSizeZ": 5}},
            [5e-3, 2e-3, 1e-3],
        ),
        ("CZYX", {}, None),
    ],
)
def test_a_stacks_pages_are_sorted_into_slices_and_channels(tmp_path, axes, options, spacing):
    stack = noise(5, 20, 30, 2)
    stored = stack.transpose(["ZYXC".index(axis) for axis in axes])
    metadata = {"axes": axes, **options.get("metadata", {})}
    tifffile.imwrite(tmp_path / "a.tif", stored, **{**options, "metadata": metadata})
    facts = inspect(tmp_path / "a.tif")
    assert (facts["shape"], facts["weighted_sum"]) == ([5, 20, 30, 2], weighted_sum(stack))
    assert facts["spacing"] == (spacing and pytest.approx(spacing))


def test_what_cannot_be_one_scan_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(2, 5, 20, 30), imagej=True, metadata={"axes": "TZYX"})
    assert "2 time points" in refusal(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.tif", noise(2, 5, 20, 30))
    assert "which axis has the channels" in refusal(tmp_path / "b.tif")
    tifffile.imwrite(tmp_path / "b.tif", noise(20, 30, 5), metadata={"axes": "YXC"})
    assert "planarconfig='contig'" in refusal(tmp_path / "b.tif")
    tifffile.imwrite(tmp_path / "c.tif", noise(5, 20, 30))
    whole = (tmp_path / "c.tif").read_bytes()
    for size in (len(whole) // 2, len(whole) - 300):
        (tmp_path / "c.tif").write_bytes(whole[:size])
        assert "truncated" in refusal(tmp_path / "c.tif")


def test_rare_units_and_cmyk(tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 5, "PhysicalSizeXUnit": "Å", "PhysicalSizeYUnit": "ly"}
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 20, 30), ome=True, metadata={**metadata, "PhysicalSizeY": 1})
    facts = inspect(tmp_path / "a.tif")
    assert facts["spacing"][2] == pytest.approx(5e-7) and 'its unit "ly" is not known' in facts["log"]
    tifffile.imwrite(tmp_path / "b.tif", noise(20, 30, 4, kind="u1"), photometric="separated")
    assert "4 bands are converted to RGB" in inspect(tmp_path / "b.tif")["log"]


def test_alpha_previews_bits_and_orientation(tmp_path):
    rgba = noise(20, 30, 4, kind="u1")
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(rgba, metadata=None)
        file.write(rgba[::2, ::2], subfiletype=1, metadata=None)
    facts = inspect(tmp_path / "a.tif")
    assert facts["weighted_sum"] == weighted_sum(rgba[..., :3]) and "marked as alpha" in facts["log"]
    tifffile.imwrite(tmp_path / "b.tif", bits := rgba[..., 0] > 50)
    assert inspect(tmp_path / "b.tif", "--label")["weighted_sum"] == weighted_sum(bits)
    for orientation, upright in [(3, np.rot90(bits, 2)), (6, np.rot90(bits, -1)), (8, np.rot90(bits))]:
        tifffile.imwrite(tmp_path / "c.tif", bits.astype("u1"), extratags=[(274, "H", 1, orientation)])
        assert inspect(tmp_path / "c.tif")["weighted_sum"] == weighted_sum(upright)


def test_images_of_five_bands_train_on_all(tmp_path):
    experiment = Experiment(tmp_path)
    for number in range(5):
        save_image(experiment.data / f"masks/{number}.png", noise(20, 30, kind="u1") // 50)
        (experiment.data / "images").mkdir(exist_ok=True)
        tifffile.imwrite(experiment.data / f"images/{number}.tif", noise(20, 30, 5), planarconfig="contig")
    assert "band 5 z-score normalised" in experiment.run("train.steps=2", "train.patch_size=[16, 16]")


def test_nnunets_stacks_are_planned_at_their_spacing_and_predicted_as_stacks(tmp_path):
    experiment = Experiment(tmp_path)
    for part in ("imagesTr", "labelsTr"):
        (experiment.data / part).mkdir(parents=True)
    for number in range(5):
        image, label = make_case(number)
        tifffile.imwrite(experiment.data / f"imagesTr/cell{number}_0000.tif", image)
        tifffile.imwrite(experiment.data / f"labelsTr/cell{number}.tif", label)
        (experiment.data / f"imagesTr/cell{number}.json").write_text('{"spacing": [1.5, 1, 0.8]}')
    description = {"channel_names": {"0": "nuclei"}, "labels": {"background": 0, "a": 1, "b": 3}, "file_ending": ".tif"}
    (experiment.data / "dataset.json").write_text(json.dumps(description))
    assert "at 0.8x1x1.5 mm" in experiment.run("train.steps=40")
    mask = experiment.predict(experiment.data / "imagesTr", "--format", "same") / "cell4.tif"
    assert (tifffile.imread(mask) == label).mean() > 0.9
    assert inspect(mask)["spacing"] == pytest.approx([1.5, 1, 0.8])
