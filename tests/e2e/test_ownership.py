"""No command replaces or deletes a file that is not its own, or opens patient data to more people."""

import os
import shutil
import stat

import pytest

from tests.e2e.faults import never_opening, stop_at, unchanged
from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import TRAINER, Job
from tests.rig.runs import flip_bit, run
from tests.rig.scans import make_case, save_scan


def predict(model, source, target, *flags, code=0):
    return run([TRAINER, "predict", "--run", model, "--input", source, "--output", target, *flags], code)


def put(path, contents=b"the user's own"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


@pytest.fixture
def finished(experiment):
    experiment.settings = ["train.steps=5"]
    experiment.run()
    return experiment


@pytest.fixture
def scan(tmp_path):
    save_scan(tmp_path / "in/a.nii.gz", make_case(100)[0])
    return tmp_path / "in/a.nii.gz"


@pytest.mark.parametrize("earlier_code", [0, 65])
def test_predict_never_replaces_its_inputs(reference, scan, tmp_path, earlier_code):
    folder = tmp_path / "both"
    predict(reference.out, put(tmp_path / "bad.nii.gz") if earlier_code else scan, folder, code=earlier_code)
    if earlier_code:
        shutil.copy(scan, folder)
    with unchanged(folder):
        assert "holds the input" in predict(reference.out, folder, folder, code=73)


def test_a_drawn_or_corrected_mask_is_not_replaced(reference, scan, tmp_path):
    masks = tmp_path / "masks"
    predict(reference.out, scan, masks)
    for name in ("a", "b"):
        save_scan(masks / f"{name}.nii.gz", make_case(100)[1])
        save_scan(scan.with_name(f"{name}.nii.gz"), make_case(101)[0])
        with unchanged(masks):
            assert f"{name}.nii.gz: would be" in predict(
                reference.out, scan.with_name(f"{name}.nii.gz"), masks, code=73
            )


@pytest.mark.parametrize("name", ["volumes.csv", "previews/a.png", "probabilities/a/1_bright.nii.gz", "previews"])
def test_a_file_in_the_way_of_a_first_prediction_stops_it(reference, scan, tmp_path, name):
    put(tmp_path / "masks" / name)
    with unchanged(tmp_path / "masks"):
        assert name in predict(reference.out, scan, tmp_path / "masks", "--preview", "--probabilities", code=73)


def test_files_that_are_not_in_the_way_of_a_prediction_stay(reference, scan, tmp_path):
    own = [
        put(tmp_path / "masks" / name) for name in ("previews/a.png", "probabilities/a/notes.txt", "a.json", ".lock")
    ]
    predict(reference.out, scan, tmp_path / "masks", "--probabilities")
    save_scan(scan, make_case(101)[0])
    predict(reference.out, scan, tmp_path / "masks")
    assert {path.read_bytes() for path in own} == {b"the user's own"}
    assert list((tmp_path / "masks/probabilities/a").iterdir()) == [own[1]]


def test_an_edited_table_of_classes_is_not_replaced(tmp_path):
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data)
    experiment.run("train.steps=1")
    table = experiment.predict(experiment.data) / "predictions.csv"
    experiment.predict(experiment.data)
    table.write_bytes(table.read_bytes() + b"reviewed\n")
    with unchanged(table.parent):
        predict(experiment.out, experiment.data, table.parent, code=73)


def test_validate_replaces_no_mask(reference, tmp_path):
    put(tmp_path / f"validation/data/{reference.cases('validation')[1]}.nii.gz")
    with unchanged(tmp_path):
        run([TRAINER, "validate", "--run", reference.out, "--output", tmp_path], 73)


def test_a_report_replaces_only_a_report_that_is_unchanged(finished):
    page = finished.out / "report.html"
    for _ in range(2):
        run([TRAINER, "report", finished.out])
    page.write_text(page.read_text().replace("<h1>", "<h1>Reviewed: "))
    with unchanged(finished.out):
        for path in (page, finished.out / "model.safetensors"):
            run([TRAINER, "report", finished.out, "--output", path], 73)


def test_initial_weights_in_the_output_folder_stay(experiment, reference):
    weights = put(experiment.out / "initial.safetensors", reference.result()[0])
    experiment.run("train.steps=2", f"init_from={weights}")
    run([TRAINER, "verify", experiment.out, "--from-start"])
    assert weights.read_bytes() == reference.result()[0]


@pytest.mark.parametrize("dataset", ["data", "data/dataset.json"])
def test_a_dataset_that_is_named_as_the_output_gets_no_file(experiment, dataset):
    with unchanged(experiment.data):
        assert "inside the dataset" in experiment.run("output=data", f"data.datasets[0].path={dataset}", code=78)


@pytest.mark.parametrize("name", ["events.jsonl", "trainer.log", "status.json", "timings.jsonl", "model.safetensors"])
def test_a_folder_with_a_file_under_one_of_a_runs_names_gets_no_file(experiment, name):
    put(experiment.out / name)
    with unchanged(experiment.out):
        assert name in experiment.run(code=73)


def test_export_plants_no_model_in_a_run(experiment):
    stop_at(experiment, 25)
    with unchanged(experiment.out):
        assert "holds a run" in run([TRAINER, "export", "--run", experiment.out, "--output", experiment.out], 73)


def test_an_extension_is_refused_before_it_would_replace_a_corrected_mask(finished):
    mask = finished.out / f"validation/data/{finished.cases('validation')[0]}.nii.gz"
    save_scan(mask, make_case(0)[1])
    corrected, result = mask.read_bytes(), finished.result()
    assert mask.name in finished.run("train.steps=9", code=73)
    assert (mask.read_bytes(), finished.result()) == (corrected, result)
    mask.rename(mask.with_name("corrected.nii.gz"))
    finished.run("train.steps=9")
    assert mask.with_name("corrected.nii.gz").read_bytes() == corrected


def test_an_edited_config_and_notes_among_the_checkpoints_stay(finished):
    finished.config = finished.out / "config.yaml"
    edited = finished.config.read_text().replace("steps: 5\n", "steps: 100  # longer\n")
    finished.config.write_text(edited)
    notes = put(finished.durable()[5].with_name("notes.txt"))
    finished.settings = []
    finished.run()
    assert finished.step() == 100 and finished.config.read_text() == edited
    assert list(notes.parent.iterdir()) == [notes]
    assert "resumed from step 100" in finished.run("train.steps=101")


def test_a_model_that_was_altered_in_place_is_kept(finished):
    model = finished.result()[0]
    flip_bit(finished.out / "model.safetensors")
    altered = finished.result()[0]
    finished.run()
    assert (finished.result()[0], (finished.out / "superseded/model.safetensors").read_bytes()) == (model, altered)


def copies_of_patient_data(experiment):
    experiment.run("train.steps=2")
    run([TRAINER, "report", experiment.out])
    masks = experiment.predict(experiment.data / "imagesTr/case_0.nii.gz", "--preview", "--probabilities")
    found = [*experiment.out.glob("cache/*/*"), *experiment.out.glob("validation/data/*"), *masks.rglob("*.nii.gz")]
    assert len(found) == 20 + 2 + 4
    return [*found, experiment.out / "report.html", masks / "previews/case_0.png"]


@pytest.mark.parametrize(
    ("closed", "mode", "expected"),
    [(".", 0o700, 0o600), (".", 0o750, 0o640), ("imagesTr/*", 0o600, 0o600), (".", 0o755, 0o644)],
)
def test_a_copy_of_patient_data_is_as_open_as_its_source(experiment, closed, mode, expected):
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    for path in experiment.data.glob(closed) if closed != "." else [experiment.data]:
        path.chmod(mode)
        os.chown(path, -1, group)
    before = os.umask(0o022)
    try:
        copies = copies_of_patient_data(experiment)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in copies} == {expected}
    assert expected != 0o640 or {path.stat().st_gid for path in copies} == {group}


def test_a_cache_is_closed_once_its_dataset_is(finished):
    finished.data.chmod(0o700)
    finished.run("train.steps=6")
    assert {path.stat().st_mode & 0o077 for path in finished.out.glob("cache/cases/*")} == {0}


def test_the_scans_of_a_killed_command_are_removed_by_the_next(experiment, reference, tmp_path):
    stop_at(experiment, 25, f"init_from={put(tmp_path / 'first.safetensors', reference.result()[0])}")
    (temporary := tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    command = [TRAINER, "verify", experiment.out, "--from-start"]
    with (
        never_opening(tmp_path / "first.safetensors") as is_held,
        Job(command, tmp_path / "log", env=environment) as job,
    ):
        job.wait_until(is_held, "the replay to start")
        run([TRAINER, "--version"], env=environment)
        assert list(temporary.rglob("*.safetensors"))
    run([TRAINER, "status", experiment.out], env=environment)
    assert not list(temporary.iterdir())
