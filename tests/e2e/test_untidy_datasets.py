"""Datasets and tables as people and annotation tools really save them."""

import json
import unicodedata

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests.rig.images_2d import COLOURS, classifying, save_image, tinted
from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, make_case, save_scan

FLAT = "train.patch_size=[16, 16]"
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 0], [0, 128, 255]], np.uint8)


def manifest_after(experiment, *settings):
    experiment.log = experiment.run("train.steps=1", *settings)
    return json.loads((experiment.out / "manifest.json").read_text())


def targets_of(manifest):
    return [target["name"] for target in manifest["plan"]["labeling"]["targets"]]


def slice_of(number):
    """An image with both balls, and its mask."""
    image, label = make_case(number)
    return image.max(2).astype(np.uint8), label.max(2)


def edit_description(experiment, edit):
    description = json.loads((experiment.data / "dataset.json").read_text())
    edit(description)
    (experiment.data / "dataset.json").write_text(json.dumps(description))


@pytest.mark.parametrize("layout", ["nnU-Net v1", "image2"])
def test_further_channels_are_found(experiment, layout):
    def edit(description):
        description["modality"] = {"0": "FLAIR", "1": "T1"}
        for entry in description["training"]:
            first = experiment.data / entry["image"]
            second = first.with_name(first.name.replace(".nii", "_0001.nii"))
            save_scan(second, -load_scan(first)[0])
            if layout == "image2":
                entry |= {"image2": str(second), "weights": "elsewhere.nii.gz"}
            else:
                first.rename(first.with_name(first.name.replace(".nii", "_0000.nii")))

    edit_description(experiment, edit)
    manifest = manifest_after(experiment)
    assert len(manifest["plan"]["preprocessing"]["channels"]) == 2 and manifest["cases"][0]["id"] == "case_0"


@pytest.mark.parametrize(
    "labels", [{"0": "background", "1": "bright", "3": "dark"}, {"background": 0.0, "bright": 1.0, "dark": "3"}]
)
def test_dataset_json_as_people_write_it(experiment, labels):
    description = {"channel_names": {"0": "CT_arterial"}, "labels": labels, "file_ending": "nii.gz", "numTraining": 11}
    (experiment.data / "dataset.json").write_text(json.dumps(description))
    assert targets_of(manifest_after(experiment)) == ["bright", "dark"]
    assert "CT_arterial clipped from" in experiment.log and '"numTraining" is 11' in experiment.log


def test_one_hot_masks_are_labels_or_overlapping_regions(experiment, reference):
    for path in (experiment.data / "labelsTr").iterdir():
        label = load_scan(path)[0]
        save_scan(path, np.stack([label == value for value in range(4)], -1).astype(np.uint8))
    experiment.run()
    assert experiment.result() == reference.result()

    for path in (experiment.data / "labelsTr").iterdir():
        channels = load_scan(path)[0]
        save_scan(path, np.stack([1 - channels[..., 0], channels[..., 3]], -1))
    (experiment.data / "dataset.json").unlink()
    experiment.out = experiment.folder / "nested"
    assert "overlapping regions" in experiment.run("output=nested")
    assert [each["dice"] > 0.8 for each in experiment.summary()["classes"].values()] == [True, True]
    scores = experiment.evaluate(
        experiment.data / "labelsTr", experiment.out / "validation/data", "--run", experiment.out
    )
    assert scores["mean_dice"] == pytest.approx(experiment.summary()["mean_dice"])


def test_one_odd_one_hot_mask_does_not_shift_its_labels(experiment):
    for path in (experiment.data / "labelsTr").iterdir():
        channels = np.stack([load_scan(path)[0] == value for value in range(4)], -1).astype(np.uint8)
        channels[0] = 0  # padding
        channels[..., 0] |= path.name.startswith("case_3")
        save_scan(path, channels)
    (experiment.data / "dataset.json").unlink()
    log = experiment.run(verb="check", code=65)
    assert "1 of 10 cases" in log and "case_3.nii.gz: its first channel does not look like the background" in log


def test_a_list_of_labels_must_start_with_the_background(experiment):
    edit_description(experiment, lambda description: description.update(labels=["bright", "none", "dark"]))
    assert '"labels" must map numbers to names' in experiment.run(verb="check", code=65)


def test_a_stray_result_json_is_not_a_dataset(experiment):
    (experiment.data / "dataset.json").rename(experiment.data / "result.json")
    assert targets_of(manifest_after(experiment)) == ["label 1", "label 3"]


def test_no_other_file_stands_in_for_a_missing_coco_image(tmp_path):
    experiment = classifying(tmp_path)
    for number in range(12):
        save_image(experiment.data / f"images/{'a/' * (number != 7)}{number}.png", tinted(number, COLOURS[:1]))
    coco = {
        "images": [{"id": number, "file_name": f"a/{number}.png"} for number in range(12)],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [{"image_id": 0, "category_id": 1}],
    }
    (experiment.data / "result.json").write_text(json.dumps(coco))
    assert "a/7.png" in experiment.run(verb="check", code=65)


def test_blank_slices_are_no_leak_and_an_interpolated_mask_is_refused(tmp_path):
    experiment = Experiment(tmp_path)
    for number in range(20):
        image, label = slice_of(number)
        save_image(experiment.data / f"images/{number}.png", image * (number % 2))
        save_image(experiment.data / f"masks/{number}.png", (label > 0).astype(np.uint8) * 255 * (number % 2))
    assert len(manifest_after(experiment, FLAT)["cases"]) == 20
    for part in ("images", "masks"):
        Image.open(path := experiment.data / part / "1.png").resize((71, 67), Image.Resampling.BILINEAR).save(path)
    assert "masks/1.png" in (log := experiment.run(FLAT, "output=new", code=65)) and "with interpolation" in log


def test_colour_masks_need_a_colour_map_and_then_equal_plain_ones(tmp_path):
    plain, coloured, cvat = (Experiment(tmp_path / name) for name in ("plain", "coloured", "cvat"))
    for number in range(6):
        image, label = slice_of(number)
        for folder in (plain.data / "images", coloured.data / "images", cvat.data / "JPEGImages"):
            save_image(folder / f"{number}.png", image)
        save_image(plain.data / f"masks/{number}.png", np.minimum(label, 2))
        for folder in (coloured.data / "masks", cvat.data / "SegmentationClass"):
            save_image(folder / f"{number}.png", PALETTE[label])
    (cvat.data / "labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nb:0,128,255::\na:255,0,0::\n"
    )
    assert "#0080ff, #ff0000. Map each to a class under labels" in coloured.run(FLAT, code=65)
    plain.run(FLAT, "train.steps=3", "data.datasets[0].labels={1: a, 2: b}")
    assert targets_of(manifest_after(cvat, FLAT)) == ["b", "a"]
    assert targets_of(manifest_after(coloured, FLAT, "data.datasets[0].labels={'#FF0000': a, '#0080ff': b}")) == [
        "b",
        "a",
    ]
    expected = {key: np.array([0, 2, 1], np.uint8)[truth] for key, truth in truths_of(plain).items()}
    for experiment in (coloured, cvat):
        np.testing.assert_equal(truths_of(experiment), expected)


def truths_of(experiment):
    entries = [safetensors.numpy.load_file(path) for path in experiment.out.glob("cache/cases/*")]
    return {entry["image"].tobytes(): entry["truth"] for entry in entries}


def test_roboflows_masks_and_its_table_of_classes(tmp_path):
    masks, classes = Experiment(tmp_path / "masks"), classifying(tmp_path / "classes")
    for part, numbers in [("train", range(6)), ("valid", range(6, 9))]:
        rows = ["filename, blue, green, red"]
        for number in numbers:
            image, label = slice_of(number)
            save_image(masks.data / part / f"{number}_png.rf.ab.jpg", image)
            save_image(masks.data / part / f"{number}_png.rf.ab_mask.png", label)
            save_image(classes.data / part / f"{number}.jpg", tinted(number, []))
            rows.append(f"{number}.jpg, 1, 0, {number % 2}")
        (masks.data / part / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, a\n3, b\n")
        (classes.data / part / "_classes.csv").write_text("\n".join(rows))
    assert targets_of(manifest_after(masks, FLAT)) == ["a", "b"] and len(masks.cases("validation")) == 3
    assert [case["shown"] for case in manifest_after(classes)["cases"][:2]] == [[0], [0, 2]]


@pytest.mark.parametrize("export", ["COCO from Windows", "COCO from a server", "CVAT", "JSON", "JSON-MIN", "CSV"])
def test_exports_of_label_studio_and_cvat(tmp_path, export):
    experiment = classifying(tmp_path)
    shown = {f"{number}-a.jpg": COLOURS[number % 3] for number in range(12)}
    for number, (name, colour) in enumerate(shown.items()):
        save_image(
            experiment.data / ("images/default" if export == "CVAT" else "images") / name, tinted(number, [colour])
        )
    prefix = {"COCO from Windows": "images\\", "CVAT": ""}.get(export, "/data/upload/1/")
    coco = {
        "images": [{"id": name, "file_name": prefix + name} for name in shown],
        "categories": [{"id": colour, "name": colour} for colour in COLOURS],
        "annotations": [{"image_id": name, "category_id": colour} for name, colour in shown.items()],
    }
    tasks = [
        {
            "data": {"image": prefix + name.replace("-", "%2D")},
            "annotations": [{"result": [{"type": "choices", "value": {"choices": [colour]}}]}],
        }
        for name, colour in shown.items()
    ]
    rows = [{"annotation_id": "1", "choice": colour, "image": prefix + name} for name, colour in shown.items()]
    name, text = {
        "CVAT": ("annotations/instances_default.json", json.dumps(coco)),
        "JSON": ("project.json", json.dumps(tasks)),
        "JSON-MIN": ("project.json", json.dumps(rows)),
        "CSV": ("project.csv", "\n".join(",".join(cells) for cells in [rows[0], *(row.values() for row in rows)])),
    }.get(export, ("result.json", json.dumps(coco)))
    (experiment.data / name).parent.mkdir(exist_ok=True)
    (experiment.data / name).write_text(text)
    manifest = manifest_after(experiment, *[f"data.datasets[0].path=data/{name}"] * name.startswith("project"))
    names = manifest["plan"]["head"]["names"]
    assert {case["id"].split("/")[-1].split("\\")[-1]: names[case["shown"][0]] for case in manifest["cases"]} == shown


def test_a_table_as_people_type_it(experiment):
    patients = ["1", "001", "Jörg", unicodedata.normalize("NFD", "Jörg"), "P-2", "p 02", "3", "4", "5", "6"]
    grades = ["benign", "benign\u00a0", "benign", "malignant"] * 3
    rows = [f"case_{number};{patient};{grades[number]}" for number, patient in enumerate(patients)]
    (experiment.folder / "table.csv").write_text("\n".join(["Our cohort;;", "id;patient;grade", *rows]))
    experiment.config.write_text(experiment.config.read_text().replace("  datasets: ", "\u00a0\u00a0datasets:\u00a0"))
    keys = ["data.datasets[0].table=table.csv", "data.datasets[0].group_by=patient"]
    manifest = manifest_after(experiment, *keys, "classification={target: case, field: grade}")
    groups = [case["listing"].split("|")[1] for case in manifest["cases"]]
    assert groups[0:6:2] == groups[1:6:2] and len(set(groups)) == 7
    assert manifest["plan"]["head"]["names"] == ["benign", "malignant"]
    assert "Our cohort" in experiment.log
