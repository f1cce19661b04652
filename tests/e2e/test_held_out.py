"""A metric never rests on a case or a patient that the weights have seen, and never leaves a case out unasked."""

import shutil

import numpy as np
import pytest

from tests.rig.images_2d import classifying, save_image, tinted
from tests.rig.processes import TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import make_case, save_scan
from tests.rig.writers import save_dicom


def write_cases(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        for part, voxels in zip(("images", "labels"), make_case(seed), strict=True):
            save_scan(folder / part / f"{name}.nii.gz", voxels)
    return folder


def patients_in_both_roles(experiment, patient_of):
    training, validation = (
        {patient_of(case) for case in experiment.cases(role)} for role in ("training", "validation")
    )
    assert training and validation
    return training & validation


@pytest.mark.parametrize("column", ["patient", "Subject ID", "participant_id"])
def test_a_tables_patients_stay_together(tmp_path, column):
    experiment = classifying(tmp_path)
    rows = [f"file,label,{column}"]
    for number in range(60):
        save_image(experiment.data / f"{number}.png", tinted(number, []))
        rows.append(f"{number}.png,{'ab'[number // 4 % 2]},Jane Doe {number // 4}")
    (experiment.data / "list.csv").write_text("\n".join(rows))
    experiment.settings = ["data.datasets[0].path=data/list.csv", "train.steps=1"]
    output = experiment.run()
    assert not patients_in_both_roles(experiment, lambda case: int(case[:-4]) // 4)
    assert "15 patients have several cases" in output
    assert not [
        path for path in experiment.out.rglob("*") if path.is_file() and b"jane doe" in path.read_bytes().lower()
    ]

    shutil.rmtree(experiment.out)
    experiment.run("data.datasets[0].group_by=none")
    assert patients_in_both_roles(experiment, lambda case: int(case[:-4]) // 4)


@pytest.mark.parametrize(
    "form", ["sub-{:02}_ses-{}", "patient{:03}_frame0{}", "BraTS-GLI-{:05}-00{}", "liver{}_scan{}"]
)
def test_ids_that_name_a_patient_stay_together(tmp_path, form):
    experiment = Experiment(tmp_path)
    patients = {form.format(number // 3, number % 3): number // 3 for number in range(24)}
    write_cases(experiment.data, patients)
    experiment.run("train.steps=1")
    assert not patients_in_both_roles(experiment, patients.get)


@pytest.mark.parametrize("form", ["covid19_scan_{1:03}", "site{0}_scan{1:03}", "sub-solid_{1}"])
def test_ids_that_name_a_disease_or_a_site_make_no_patients(tmp_path, form):
    experiment = Experiment(tmp_path)
    write_cases(experiment.data, [form.format(number % 2, number) for number in range(10)])
    assert "8 cases to train on and 2 to validate" in experiment.run(verb="check")


@pytest.mark.parametrize(("patients", "stay_together"), [(6, True), (1, False)])
def test_dicoms_patient_id_groups_unless_an_anonymiser_gave_one_to_all(tmp_path, patients, stay_together):
    experiment = Experiment(tmp_path)
    for number in range(18):
        image, label = make_case(number)
        save_dicom(experiment.data / f"images/{number}", image, np.eye(4), PatientID=f"MRN{number // 3 % patients}")
        save_scan(experiment.data / f"labels/{number}.nii.gz", label)
    experiment.run("train.steps=1")
    assert bool(patients_in_both_roles(experiment, lambda case: int(case) // 3)) != stay_together
    assert not any(b"MRN" in (experiment.out / name).read_bytes() for name in ("manifest.json", "trainer.log"))


def test_a_child_keeps_its_parents_roles_in_another_fold_and_with_more_cases(tmp_path):
    parent, child, grandchild = (Experiment(tmp_path / name) for name in ("parent", "child", "grandchild"))
    write_cases(parent.data, [f"a{number}" for number in range(15)])
    parent.run("train.steps=1")
    write_cases(child.data, [f"renamed_a{number}" for number in range(15)])
    write_cases(child.data, [f"new{number}" for number in range(10)], 100)
    child.run("train.steps=1", "data.fold=2", f"init_from={parent.out}")
    assert set(child.cases("validation")) == {f"renamed_{case}" for case in parent.cases("validation")}

    grandchild.settings = [
        "train.steps=1",
        f"init_from={child.out / 'model.safetensors'}",
        f"data.datasets[0].path={parent.data}",
    ]
    assert "a cross-validation validates every case" in grandchild.run(verb="crossval", code=78)
    grandchild.run("data.fold=3")
    assert grandchild.cases("validation") == parent.cases("validation")


def test_weights_that_saw_every_case_leave_none_to_hold_out(experiment):
    experiment.run("train.steps=1", "data.fold=all", "output=parent")
    assert "set data.fold to all" in experiment.run("init_from=parent", code=65)
    assert "from the training cases" in experiment.run("init_from=parent", "train.steps=1", "data.fold=all")


def validate(experiment, dataset, *flags, code=0):
    command = [TRAINER, "validate", "--run", experiment.out, "--set", f"data.datasets=[{{path: {dataset}}}]", *flags]
    return run(command, code)


@pytest.mark.parametrize(
    ("form", "grouping"), [("sub-{}_ses-{}", "{path: data}"), ("w{}x{}", "{path: data, group_pattern: 'w([0-9]+)'}")]
)
def test_validate_leaves_out_later_scans_of_training_patients(tmp_path, form, grouping):
    experiment = Experiment(tmp_path)
    write_cases(experiment.data, [form.format(number, 1) for number in range(10)])
    experiment.run("train.steps=1", f"data.datasets=[{grouping}]")
    later = write_cases(tmp_path / "later", [form.format(number, 2) for number in range(12)], 100)
    trained = len(experiment.cases("training"))
    assert f"{trained} cases were trained on, or their patients were" in validate(experiment, later)


def test_validate_scores_all_cases_or_none(reference, tmp_path):
    other = write_cases(tmp_path / "other", ["x", "y", "z"], 100)
    (other / "labels/y.nii.gz").write_bytes(b"damaged")
    assert "--subset" in validate(reference, other, code=65)
    assert "1 cases could not be read" in validate(reference, other, "--subset")


def test_evaluate_wants_every_case_or_exactly_the_validation_fold(reference, tmp_path):
    truth, masks = reference.data / "labelsTr", tmp_path / "masks"
    command = [TRAINER, "evaluate", "--truth", truth, "--prediction"]
    shutil.copytree(reference.out / "validation/data", masks)
    assert "--subset" in run([*command, masks], 65)
    run([*command, masks, "--run", reference.out])
    run([*command, reference.out / "validation/data"])
    next(masks.glob("*.nii.gz")).unlink()
    run([*command, masks, "--run", reference.out], 65)
    assert "have no prediction, and are not scored" in run([*command, masks, "--subset"])


def test_a_missed_structure_counts_as_the_diagonal_and_an_absent_class_is_named(reference, tmp_path):
    label = np.zeros((30, 40, 10), np.uint8)
    label[5:9, 5:9, 2:6] = 1
    for number in range(10):
        save_scan(tmp_path / f"truth/{number}.nii.gz", label, np.diag([1, 1, 12, 1]))
        save_scan(tmp_path / f"masks/{number}.nii.gz", label * np.uint8(number < 2), np.diag([1, 1, 12, 1]))
    command = [TRAINER, "evaluate", "--truth", tmp_path / "truth", "--prediction", tmp_path / "masks"]
    command += ["--run", reference.out]
    bright = reference.evaluate(tmp_path / "truth", tmp_path / "masks")["classes"]["1"]
    assert bright["hd95"] == pytest.approx(0.8 * 130) and bright["misses"] == 8
    lines = run(command).splitlines()
    assert next(line for line in lines if "bright" in line).split()[-2:] == ["104.00", "8"]
    assert lines[-1].startswith("mean Dice") and "without dark" in lines[-1]


def test_compare_refuses_a_run_that_was_scored_on_its_training_cases(experiment):
    experiment.run("train.steps=1", "data.fold=all")
    experiment.run("train.steps=1", "output=folds", verb="crossval")
    assert "its own training cases" in run([TRAINER, "compare", experiment.folder / "folds", experiment.out], 65)
