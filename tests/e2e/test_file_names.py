"""File names that are not UTF-8, and those near the limit on their length."""

import gzip
import json
import os
import shutil

from tests.e2e.faults import stop_at, write_sealed
from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset


def latin1(text):
    return os.fsdecode(text.encode("latin-1"))


def plain_folders(experiment, names, ending=".nii.gz"):
    """A dataset of an images and a labels folder, whose cases have these names."""
    write_dataset(source := experiment.folder / "source", len(names))
    for part in ("images", "labels"):
        (experiment.data / part).mkdir(parents=True)
        for name, path in zip(names, sorted(source.glob(f"{part}Tr/*")), strict=True):
            contents = path.read_bytes()
            (experiment.data / part / (name + ending)).write_bytes(
                contents if ending != ".nii" else gzip.decompress(contents)
            )


def test_latin1_names_train_resume_and_predict(tmp_path):
    names = [latin1(f"M{letter}ller") for letter in "äöüéèêàáâñ"]  # which differ only in the byte that is not UTF-8
    experiment = Experiment(tmp_path / latin1("Zürich"))
    plain_folders(experiment, names)
    experiment.settings = ["train.steps=60", "data.fold=all"]
    experiment.run("output=calm")
    stop_at(experiment, 5)
    log = experiment.run()
    assert "resumed from" in log and not experiment.events("config_changed")
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()
    assert len(experiment.summary()["cases"]) == 10
    for masks in (experiment.out / "validation/data", experiment.predict(experiment.data / "images")):
        assert sorted(path.name for path in masks.glob("*.nii.gz")) == sorted(name + ".nii.gz" for name in names)
    run([TRAINER, "report", experiment.out])

    # As release 0.2.0 stored them.
    manifest = json.loads((experiment.out / "manifest.json").read_text())
    for case in manifest["cases"]:
        case["id"] = "M\ufffdller"
    write_sealed(experiment.out / "manifest.json", manifest)
    assert "resumed from step 60" in run(experiment.command("train.steps=62", init=["--procs", "2"]))


def test_latin1_class_folders_resume(tmp_path):
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data)
    shutil.move(experiment.data / "red", experiment.data / latin1("rötlich"))
    experiment.run("train.steps=2")
    assert "resumed from step 2" in experiment.run("train.steps=4")


def test_the_longest_name_that_fits_works_and_a_longer_one_is_refused(tmp_path):
    experiment = Experiment(tmp_path)
    plain_folders(experiment, [f"{number}".rjust(248, "x") for number in range(5)], ".nii")
    experiment.run("train.steps=2")
    assert len(list(experiment.predict(experiment.data / "images").glob("*.nii.gz"))) == 5
    for part in ("images", "labels"):
        next((experiment.data / part).glob("*0.nii")).rename(experiment.data / part / ("y" * 251 + ".nii"))
    assert "Shorten it to 248 bytes" in experiment.run("output=other", verb="check", code=65)
    command = [TRAINER, "predict", "--run", experiment.out, "--input", experiment.data / "images"]
    assert "1 of 5 scans have no mask" in run([*command, "--output", tmp_path / "masks"], 65)
