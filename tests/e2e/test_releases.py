"""What earlier releases stored.

Each archive under releases/ is named VERSION-TASK-STATE. It holds that release's output folder `out`, without the cache
and the lock, and its `cfg.yaml`. A finished one also holds `predicted`, from that release's `trainer predict`. The two
that are named by their version alone are stopped 3D runs of the Experiment's own config. The datasets are those of
tests/rig.

An archive with `crossval` in its name holds a cross-validation, and one with `bucket` the objects under a run's prefix.
The one with `rtstruct` has its synthetic dataset too: two scans of each patient, with contours on every third slice.
The one with `model` is only a model, of the dataset in tests/rig/decoys.py.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.e2e.faults import contents_of, write_sealed
from tests.e2e.test_status import status
from tests.rig.images_2d import read_predictions, write_class_folders, write_masked_images
from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, make_case, save_scan, write_dataset

ARCHIVES = sorted(path.name.removesuffix(".tar.gz") for path in Path(__file__).with_name("releases").iterdir())
SINGLE = [name for name in ARCHIVES if name.count("-") <= 2]
FINISHED = [name for name in SINGLE if name.endswith("-finished")]
STOPPED = [name for name in SINGLE if name not in FINISHED]

# For each task: the writer of its dataset, the input that was predicted, and its metric.
TASKS = {
    "3d": (write_dataset, "imagesTr/case_0.nii.gz", "mean_dice"),
    "2d": (write_masked_images, "images/0.png", "mean_dice"),
    "classification": (write_class_folders, "blue", "top1"),
}


def unpack(name, folder):
    """Returns the experiment, the input that was predicted, and the metric."""
    write_data, predicted_input, metric = TASKS[name.split("-")[1] if "-" in name else "3d"]
    experiment = Experiment(folder)
    write_data(experiment.data)
    with tarfile.open(Path(__file__).with_name("releases") / f"{name}.tar.gz") as stored:
        stored.extractall(folder, filter="data")
    # The user's own config takes the changelog's upgrade step.
    experiment.config.write_text(experiment.config.read_text().replace(" accumulate:", " gradient_accumulation:"))
    return experiment, experiment.data / predicted_input, metric


def outputs(folder):
    """The labels of the one mask in the folder, or the probabilities in its table."""
    (path,) = set(folder.glob("[!.]*")) - {folder / "volumes.csv"}
    if path.suffix == ".csv":
        return np.array([list(row.values())[1:] for _, row in sorted(read_predictions(folder).items())], float)
    return np.asarray(Image.open(path)) if path.suffix == ".png" else load_scan(path)[0]


def former_defaults(name):
    """What a new segmentation run must set to train as those releases did."""
    augment = (
        f"rotate_degrees: {180 if '2d' in name else 30}, zoom_range: [0.7, 1.4], mirror_axes: [x, y, z], blur: 0.2, "
        "low_resolution: 0.25, inverted_gamma: 0.1, rotate: 0.2, zoom: 0.2, stretch: 0, translate: 0, "
        "brightness: 0.15, contrast: 0.15, gamma: 0.3"
    )
    return [f"augment={{{augment}}}", "train.batch_dice=false", "validation.largest_component=[]"]


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_resumes(name, tmp_path):
    experiment, predicted_input, metric = unpack(name, tmp_path)
    before = experiment.lines("metrics.jsonl")
    assert (status(experiment)["state"], status(experiment)["step"]) == ("stopped", len(before))
    assert outputs(experiment.predict(predicted_input, "--best")).any()
    precision = json.loads((experiment.out / "manifest.json").read_text())["config"]["train"]["precision"]
    if "-" not in name:
        experiment.settings = [f"train.precision={precision}"]  # as it was started

    assert f"resumed from step {len(before)}\n" in experiment.run()
    assert experiment.lines("metrics.jsonl")[: len(before)] == before
    assert len(status(experiment)["restarts"]) == 1
    version = name.split("-")[0]
    if f"trainer {version}" not in run([TRAINER, "--version"]):
        assert [event["from"]["trainer"] for event in experiment.events("versions_changed")] == [version]
    run([TRAINER, "report", experiment.out])

    # Another CPU rounds differently, so the result is close to an undisturbed run's, but not identical.
    resumed = experiment.summary()[metric]
    shutil.rmtree(experiment.out)
    experiment.run(
        f"train.precision={precision}",
        "validation.tta=false",
        "train.optimizer=adamw",
        *(former_defaults(name) if metric == "mean_dice" and version < "0.3" else []),
    )
    assert resumed == pytest.approx(experiment.summary()[metric], abs=0.02)


@pytest.mark.parametrize("name", ["0.2.0-3d-stopped", "0.2.0-classification-stopped", "0.3.0-2d-stopped"])
def test_a_stored_config_resumes_its_run_and_starts_another(name, tmp_path):
    experiment, _, _ = unpack(name, tmp_path)
    experiment.config = shutil.copy(experiment.out / "config.yaml", tmp_path / "stored.yaml")
    here = ["output=out", "data.datasets[0].path=data", "data.cache=auto", "checkpoint.staging=off"]
    assert "Ready to resume" in experiment.run(*here, verb="check")
    assert "Ready to start" in experiment.run(*here, "output=new", verb="check")


def test_a_run_that_a_release_in_between_has_resumed_keeps_its_defaults(tmp_path):
    """That release stored `auto` for each key that the run's own did not have."""
    experiment, _, _ = unpack("0.2.0-3d-stopped", tmp_path)
    manifest = json.loads((path := experiment.out / "manifest.json").read_text())
    former = {"train.batch_dice": False, "train.shards": "ranks", "data.split": "ids", "augment.overhang": False}
    former |= {"data.orientation": "ras", "augment.rotate_axes": ["x", "y", "z"]}
    for section, key in (name.split(".") for name in former):
        manifest["config"][section][key] = "auto"
    write_sealed(path, manifest)
    assert "resumed from step" in experiment.run()
    config = json.loads(path.read_text())["config"]
    assert {name: config[name.split(".")[0]][name.split(".")[1]] for name in former} == former


def test_a_run_from_before_there_were_tasks_resumes(tmp_path):
    experiment, _, _ = unpack("0.1.0", tmp_path)
    path = experiment.out / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["plan"]["task"], manifest["plan"]["network"]
    del manifest["config"]["train"]["decay_norms"], manifest["requested"]["train"]["decay_norms"]
    write_sealed(path, manifest)
    assert "resumed from step" in experiment.run()


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_predicts_what_it_did_and_is_not_trained_again(name, tmp_path):
    experiment, predicted_input, _ = unpack(name, tmp_path)
    result, expected = experiment.result(), outputs(tmp_path / "predicted")
    experiment.predict(predicted_input, "--precision", "fp32")  # the release's own output folder is accepted
    shutil.rmtree(tmp_path / "predicted")
    agreement = np.isclose(outputs(experiment.predict(predicted_input, "--precision", "fp32")), expected, 1e-4).mean()
    assert agreement > (0.995 if name < "0.3" else 0.999)  # 0.2.0 placed and weighted its windows differently

    experiment.run()
    assert experiment.result() == result and status(experiment)["state"] == "finished"
    run([TRAINER, "report", experiment.out])
    assert "resumed from step 100\n" in experiment.run("train.steps=105")


def test_an_old_model_sees_a_tiff_stack_at_1_mm_as_in_its_training(tmp_path):
    experiment, scan, _ = unpack("0.2.0-3d-finished", tmp_path)
    pages = [Image.fromarray(page.astype(np.float32)) for page in load_scan(scan)[0]]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    masks = []
    for spacing in ([1, 1, 1], [4, 1, 1]):
        shutil.rmtree(tmp_path / "predicted")
        (tmp_path / "stack.json").write_text(json.dumps({"spacing": spacing}))
        masks.append(outputs(experiment.predict(tmp_path / "stack.tif")))
    assert masks[0].any() and (masks[0] == masks[1]).all()


@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_a_cross_validation_finishes_and_extends(state, tmp_path):
    experiment, scan, _ = unpack(f"0.3.0-3d-crossval-{state}", tmp_path)
    first = (experiment.out / "fold_0/model.safetensors").read_bytes()
    assert ("resumed from step" in experiment.run(verb="crossval")) == (state == "stopped")
    assert (experiment.out / "fold_0/model.safetensors").read_bytes() == first
    run([TRAINER, "report", experiment.out])
    (own := experiment.out / "fold_0/validation/data/corrected.nii.gz").write_text("the user's own")
    experiment.run("train.steps=61", verb="crossval")
    assert own.exists()
    assert (experiment.out / "fold_0/superseded/model.safetensors").read_bytes() == first
    run([TRAINER, "predict", "--run", experiment.out, "--input", scan, "--output", tmp_path / "new"])


def test_the_folds_that_remain_get_the_first_folds_recipe(tmp_path):
    experiment, _, _ = unpack("0.3.0-3d-crossval-stopped", tmp_path)
    experiment.run("train.steps=9000", "train.patience=1", "validation.every_steps=1", verb="crossval")
    first, *others = (yaml.safe_load(path.read_text())["augment"] for path in experiment.out.glob("*/config.yaml"))
    assert others == 4 * [first] and first["rotate"] == 0.2


def test_folds_that_began_without_patients_or_filled_slices_go_on(tmp_path):
    experiment, _, _ = unpack("0.3.0-3d-crossval-rtstruct", tmp_path)
    drawn = json.loads((experiment.out / "crossval.json").read_text())["cases"]
    experiment.run("train.steps=5", verb="crossval")
    cases = json.loads((experiment.out / "summary.json").read_text())["cases"]
    assert {name: case["fold"] for name, case in cases.items()} == drawn

    validate = [TRAINER, "validate", "--run", experiment.out / "fold_0", "--set"]
    copy = shutil.copytree(tmp_path / "scans", tmp_path / "copy")
    assert "8 cases were trained on" in run([*validate, f"data.datasets=[{{path: {copy}, group_by: none}}]"])
    assert "set its group_by to none" in run([*validate, f"data.datasets=[{{path: {copy}}}]"], 65)


@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_a_run_in_a_bucket_is_fetched_and_continued(state, remote, experiment):
    unpack(f"0.3.0-3d-bucket-{state}", experiment.folder)
    for name, contents in contents_of(experiment.folder / "bucket").items():
        remote.client.put_object(Bucket=remote.bucket, Key=f"runs/first/{name}", Body=contents)
    assert json.loads(run([TRAINER, "status", remote.address, "--json"]))["state"] == state
    run([TRAINER, "export", "--run", remote.address, "--output", experiment.folder / "export"])
    assert ("resumed from step" in experiment.run()) == (state == "stopped")
    assert "resumed from step 100" in experiment.run("train.steps=101")
    assert remote.read("model.safetensors") == experiment.result()[0]


def test_a_predict_folder_keeps_its_results_and_loses_no_correction(tmp_path):
    experiment, _, _ = unpack("0.3.0-3d-crossval-finished", tmp_path)
    masks, scans = tmp_path / "predicted", tmp_path / "scans"
    save_scan(masks / "case_1.nii.gz", make_case(1)[1])
    corrected, table = (masks / "case_1.nii.gz").read_bytes(), (masks / "volumes.csv").read_text().splitlines()
    former = (masks / "case_0.nii.gz").read_bytes()
    save_scan(scans / "case_0.nii.gz", make_case(50)[0])
    experiment.predict(scans / "case_0.nii.gz", "--precision", "fp32")
    assert (masks / "superseded/case_0.nii.gz").read_bytes() == former != (masks / "case_0.nii.gz").read_bytes()
    assert (masks / "volumes.csv").read_text().splitlines()[2:] == [row + "," for row in table[2:]]  # no disagreement
    assert not (masks / "previews/case_0.png").exists() and (masks / "previews/case_2.png").exists()
    command = [TRAINER, "predict", "--run", experiment.out, "--input", scans, "--output", masks, "--precision", "fp32"]
    assert "case_1.nii.gz: would be replaced" in run(command, 73)
    assert (masks / "case_1.nii.gz").read_bytes() == corrected
