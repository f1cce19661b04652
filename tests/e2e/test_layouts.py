"""The same cases, however they are stored, give the same prepared data."""

import json

import nibabel
import numpy as np
import pytest

from tests.rig.runs import Experiment
from tests.rig.scans import make_case, read_tensors, save_scan
from tests.rig.writers import save_dicom, save_metaimage, save_nifti2, save_nrrd

AFFINE = np.array([[-0.75, 0, 0, 40], [0, 1, 0, -8], [0, 0, 1.5, 3], [0, 0, 0, 1]])
CASES = {}
for number in range(5):
    voxels, mask = make_case(number)
    CASES[f"case_{number:05}"] = voxels.astype(np.int16), np.minimum(mask, 2)
ENTRIES = [{"image": f"imagesTr/{name}.nii.gz", "label": f"labelsTr/{name}.nii.gz"} for name in CASES]
DECATHLON = {"modality": {"0": "CT"}, "labels": {"0": "background", "1": "kidney", "2": "tumor"}, "training": ENTRIES}
NNUNET = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "kidney": 1, "tumor": 2}, "file_ending": ".nii.gz"}


def write_cases(folder, image, label, save_image=save_scan, save_label=save_scan):
    for name, arrays in CASES.items():
        for pattern, save, array in zip((image, label), (save_image, save_label), arrays, strict=True):
            path = folder / pattern.format(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            save(path, array, AFFINE)


def turned(orientation):
    def save(path, array, affine):
        nibabel.save(nibabel.Nifti1Image(array, affine).as_reoriented(np.array(orientation)), path)

    return save


def decathlon(data, save_image=save_scan, save_label=save_scan):
    write_cases(data, "imagesTr/{}.nii.gz", "labelsTr/{}.nii.gz", save_image, save_label)
    (data / "dataset.json").write_text(json.dumps(DECATHLON))
    return "path: data"


def nnunet(data):
    write_cases(data, "imagesTr/{}_0000.nii.gz", "labelsTr/{}.nii.gz")
    (data / "dataset.json").write_text(json.dumps(NNUNET))
    return "path: data"


def datalist(data):
    write_cases(data, "imagesTr/{}.nii.gz", "labelsTr/{}.nii.gz")
    (data.parent / "list.json").write_text(json.dumps({"training": ENTRIES}))
    return "path: list.json, base: data, modality: CT"


def kits(data):
    write_cases(data, "dataset/{}/imaging.nii.gz", "dataset/{}/segmentation.nii.gz")
    return "path: data, labels: {1: kidney}"  # without a label map, it would train on KiTS's regions


def nifti2_and_analyze_pairs(data):
    write_cases(data, "images/{}.nii", "masks/{}_mask.hdr", save_nifti2, save_scan)
    return "path: data, modality: CT"


def metaimage_and_nrrd(data):
    write_cases(data, "images/{}.mha", "labels/{}.nrrd", save_metaimage, save_nrrd)
    return "path: data, modality: CT"


def dicom_and_slicer(data):
    def save_segments(path, label, affine):
        """Cropped, with each segment as 1 in a layer of its own."""
        fields = {}
        for layer, name in enumerate(("Tumor", "kidney")):
            fields |= {
                f"Segment{layer}_ID": str(layer),
                f"Segment{layer}_Name": name,
                f"Segment{layer}_Layer": str(layer),
            }
            fields[f"Segment{layer}_LabelValue"] = "1"
        low = np.argwhere(label).min(0)
        layers = np.stack([label == 2, label == 1], -1)[low[0] :, low[1] :, low[2] :].astype(np.uint8)
        save_nrrd(path, layers, affine @ nibabel.affines.from_matvec(np.eye(3), low), **fields)

    write_cases(data, "images/{}", "labels/{}.seg.nrrd", save_dicom, save_segments)
    return "path: data, modality: CT, labels: {1: kidney, 2: tumor}"


def slice_axis_first(data):
    save = turned([[2, -1], [1, 1], [0, -1]])
    return decathlon(data, save, save)


def mess(data):
    def save_label(path, label, affine):
        noise = np.random.default_rng(0).normal(0, 1e-6, (4, 4)) * [[1], [1], [1], [0]]
        turned([[1, -1], [0, 1], [2, 1]])(path, label.astype(np.float32), affine + noise)

    folder = data / "肾脏 scans"
    write_cases(folder, "IMAGESTR/{}.NII.GZ", "labelstr/{}.nii.gz", save_label=save_label)
    (folder / "IMAGESTR/._case_00000.nii.gz").write_bytes(b"\0\5\26\7")
    (folder / "labelstr/.DS_Store").write_bytes(b"\0")
    (folder / "Dataset.JSON").write_text(json.dumps(DECATHLON, indent=2), encoding="utf-8-sig", newline="\r\n")
    config = data.parent / "cfg.yaml"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    return "path: data/肾脏 scans"


def prepare(folder, layout):
    experiment = Experiment(folder)
    source = layout(experiment.data)
    experiment.config.write_bytes(experiment.config.read_bytes().replace(b"path: data", source.encode()))
    experiment.run("train.steps=2", "data.spacing=[1, 1, 1.25]", "data.cache=cache")
    entries = [read_tensors(path) for path in (folder / "cache").rglob("*.safetensors")]
    assert len(entries) == len(CASES)
    return sorted((entry["image"], entry["label"]) for entry in entries), read_tensors(folder / "out/model.safetensors")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("clean"), decathlon)


@pytest.mark.parametrize(
    "layout",
    [nnunet, datalist, kits, nifti2_and_analyze_pairs, metaimage_and_nrrd, dicom_and_slicer, slice_axis_first, mess],
)
def test_each_layout_gives_the_same_prepared_data_and_weights(tmp_path, clean, layout):
    same = prepare(tmp_path, layout) == clean
    assert same


def test_nnunet_channels_regions_ignore_label_and_split(tmp_path):
    experiment = Experiment(tmp_path)
    data = experiment.data
    for name, (image, label) in CASES.items():
        save_scan(data / f"imagesTr/{name}_0000.nii.gz", 0 * image)
        save_scan(data / f"imagesTr/{name}_0001.nii.gz", image)
        save_scan(data / f"labelsTr/{name}.nii.gz", np.where(np.arange(label.shape[2]) % 3 == 0, 3, label))
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    description = {"channel_names": {"0": "noNorm", "1": "T2"}, "labels": labels, "regions_class_order": [1, 2]}
    (data / "dataset.json").write_text(json.dumps(NNUNET | description))
    names = list(CASES)
    (data / "splits_final.json").write_text(
        json.dumps([{"train": [], "val": names[3:4]}, {"train": names[:3], "val": names[4:]}])
    )
    experiment.run("data.fold=1", "train.steps=300")
    assert (experiment.cases("training"), experiment.cases("validation")) == (names[:3], names[4:])
    assert [entry["name"] for entry in experiment.summary()["classes"].values()] == ["whole", "core"]

    predicted = experiment.predict(data / "imagesTr")
    mask = np.asarray(nibabel.load(predicted / f"{names[4]}.nii.gz").dataobj)
    truth = CASES[names[4]][1]
    for value in (1, 2):  # in the ignored slices too
        assert (mask[:, :, ::3][truth[:, :, ::3] == value] == value).mean() > 0.7
    scored = experiment.evaluate(data / "labelsTr", predicted, "--run", experiment.out)
    assert scored["cases"][names[4]]["classes"] == experiment.summary()["cases"][f"data/{names[4]}"]["classes"]
    assert "keep the regions" in experiment.run("output=other", "data.datasets[0].labels={core: tumour}", code=78)


def test_segments_go_by_value_only_if_no_mask_goes_by_name(tmp_path):
    def save_segments(path, label, affine):
        fields = {}
        for place, name in enumerate(["Tumor", "Left kidney"] if "00003" in path.name else ["kidney", "tumour"]):
            fields |= {f"Segment{place}_{key}": name for key in ("ID", "Name")}
            fields |= {f"Segment{place}_Layer": "0", f"Segment{place}_LabelValue": str(place + 1)}
        save_nrrd(path, label, affine, **fields)

    experiment = Experiment(tmp_path)
    write_cases(experiment.data, "images/{}.nii", "labels/{}.seg.nrrd", save_label=save_segments)
    output = experiment.run("data.datasets[0].labels={1: kidney, 2: tumour}", verb="check", code=65)
    assert "1 of 5 cases" in output
    assert "case_00003.seg.nrrd" in output
    (experiment.data / "labels/case_00003.seg.nrrd").unlink()
    (experiment.data / "images/case_00003.nii").unlink()
    assert '"kidney" is matched to organ' in experiment.run(
        "data.datasets[0].labels={1: organ, 2: lesion}", verb="check"
    )


def test_images_and_masks_with_different_names_pair_everywhere(tmp_path):
    experiment = Experiment(tmp_path)
    write_cases(experiment.data, "images/img_{}.nii", "labels/label_{}.nii")
    rows = [f"img_{name}.nii;{value}" for name, value in zip(CASES, ["1", "No", "TRUE", "0", "-"], strict=True)]
    (tmp_path / "table.csv").write_text("\n".join(["sep=;", "image;ill", *rows]))
    experiment.settings = ["data.datasets[0].table=table.csv", "classification.target=case", "classification.field=ill"]
    mask = experiment.data / "labels/label_case_00002.nii"
    mask.rename(tmp_path / "away")
    experiment.run("data.on_bad_case=leave_out", "train.steps=1")
    assert experiment.cases("left_out") == ["case_00002"]
    assert list(experiment.summary()["classification"]) == ["false", "true"]
    (tmp_path / "away").rename(mask)
    experiment.run("train.steps=2")
    assert (
        len(experiment.evaluate(experiment.data / "labels", experiment.predict(experiment.data / "images"))["cases"])
        == 5
    )
